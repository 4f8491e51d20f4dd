import pytest

from llmbay import Kernel
from llmbay_llm_gemini import Gemini
from llmbay_llm_openai import OpenAI


@pytest.fixture
def server(scripted_server):
    return scripted_server


@pytest.fixture
def kernel(server, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "made-up")
    settings = {
        "model": "gemini/m",
        "gemini": {"base_url": f"{server.url}/v1beta"},
        "openai": {"routes": {"chat": {"base_url": server.url}}},
    }
    with Kernel(settings, [Gemini, OpenAI], discover=False) as kernel:
        yield kernel


@pytest.fixture
def sent(kernel, server):
    """The body that a call sends."""

    def send(messages="Hi", **options):
        kernel.complete(messages, **options)
        return server.requests[-1].body

    return send
