import pytest

from llmbay import Kernel
from llmbay_llm_anthropic import Anthropic
from llmbay_llm_deepseek import DeepSeek
from llmbay_llm_openai import OpenAI


@pytest.fixture(params=["chat", "deepseek", "responses", "anthropic"])
def protocol(request):
    return request.param


@pytest.fixture
def server(scripted_server):
    return scripted_server


@pytest.fixture
def connect(server):
    """Makes a kernel with the providers alone, and a route named after each protocol.

    The DeepSeek route is the section's own; `fields` apply to every route.
    """
    kernels = []

    def make(plugins=(), **fields):
        route = {"base_url": server.url} | fields
        settings = {
            "openai": {"routes": {"chat": route, "responses": route | {"api": "responses"}}},
            "deepseek": {"api_key_env": None} | route,
            "anthropic": {"api_key_env": None} | route,
        }
        kernels.append(Kernel(settings, [OpenAI, DeepSeek, Anthropic, *plugins], discover=False))
        return kernels[-1]

    yield make
    for kernel in kernels:
        kernel.close()


@pytest.fixture
def kernel(connect):
    return connect()


@pytest.fixture
def sent(kernel, server):
    """The body that a call sends."""

    def send(model, messages="Hi", **options):
        kernel.complete(messages, model=model, **options)
        return server.requests[-1].body

    return send
