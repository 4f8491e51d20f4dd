"""A kernel that has the scripted model and nothing installed."""

import pytest

from llmbay import Kernel


@pytest.fixture
def model(scripted_model):
    return scripted_model


@pytest.fixture
def make(model):
    """Makes a kernel that has the scripted model, the plugins given, and nothing installed."""
    kernels = []

    def make(*plugins, **settings):
        kernels.append(
            Kernel({"model": "scripted/m"} | settings, [model, *plugins], discover=False)
        )
        return kernels[-1]

    yield make
    for kernel in kernels:
        kernel.close()


@pytest.fixture
def kernel(make):
    return make()
