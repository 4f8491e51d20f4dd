import pytest

from llmbay import Kernel
from middleware_fixtures import otel  # noqa: F401


@pytest.fixture
def kernel_for(scripted_server):
    """A kernel whose route `house` goes to the scripted server."""
    kernels = []

    def make(route=(), plugins=(), disable=(), **sections):
        house = {"base_url": f"{scripted_server.url}/v1", **dict(route)}
        settings = {"openai": {"routes": {"house": house}}, "retry": {"max_retries": 0}}
        kernels.append(Kernel(settings | sections, plugins, disable=disable))
        return kernels[-1]

    yield make
    for kernel in kernels:
        kernel.close()
