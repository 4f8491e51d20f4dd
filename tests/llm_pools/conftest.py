"""Replicas on loopback, and kernels that share calls among them."""

from contextlib import ExitStack

import pytest

from kernel_fixtures import kernel, make, model  # noqa: F401
from llmbay import Kernel
from llmbay_testing import ScriptedServer
from middleware_fixtures import change  # noqa: F401
from settings_fixtures import llmbay  # noqa: F401


@pytest.fixture
def replicas():
    with ExitStack() as stack:
        yield [stack.enter_context(ScriptedServer()) for _ in range(3)]


@pytest.fixture
def house(observer):
    """Makes a kernel whose model is on the route `house`, which has the given fields."""
    with ExitStack() as stack:

        def house(*plugins, sections=None, **route):
            settings = {"model": "house/m", "openai": {"routes": {"house": route}}}
            kernel = Kernel(settings | (sections or {}), [observer, *plugins])
            return stack.enter_context(kernel)

        yield house
