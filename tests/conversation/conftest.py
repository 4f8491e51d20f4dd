import pytest

from llmbay import Kernel


@pytest.fixture
def model(scripted_model):
    return scripted_model


@pytest.fixture
def make_kernel(model):
    """Kernels whose `model` is scripted, and which retry at once."""
    kernels = []

    def make(**settings):
        defaults = {"model": "scripted/a", "retry": {"initial_delay": 0}}
        kernels.append(Kernel(defaults | settings, [model]))
        return kernels[-1]

    yield make
    for kernel in kernels:
        kernel.close()


@pytest.fixture
def kernel(make_kernel):
    return make_kernel()


@pytest.fixture
def results(model):
    """The tool results in the latest request, as (text, is_error)."""

    def read():
        messages = model.requests[-1].messages
        return [(b.text, b.is_error) for m in messages if m.role == "tool" for b in m.blocks]

    return read
