import contextlib
import ssl

import pytest
import trustme

from llmbay import Kernel
from llmbay_llm_anthropic import Anthropic
from llmbay_llm_deepseek import DeepSeek
from llmbay_llm_gemini import Gemini
from llmbay_llm_openai import OpenAI
from llmbay_testing import ScriptedServer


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
            "gemini": {"api_key_env": None} | route,
        }
        kernels.append(
            Kernel(settings, [OpenAI, DeepSeek, Anthropic, Gemini, *plugins], discover=False)
        )
        return kernels[-1]

    yield make
    for kernel in kernels:
        kernel.close()


@pytest.fixture
def kernel(connect):
    return connect()


@pytest.fixture(params=["complete", "stream"])
def ask(request, kernel):
    """The reply to a call, which is made in each of the two ways."""

    def read_to_the_end(*arguments, **options):
        with kernel.stream(*arguments, **options) as stream:
            list(stream)
        return stream.reply

    return kernel.complete if request.param == "complete" else read_to_the_end


@pytest.fixture
def sent(kernel, server):
    """The body that a call sends."""

    def send(model, messages="Hi", **options):
        kernel.complete(messages, model=model, **options)
        return server.requests[-1].body

    return send


@pytest.fixture
def authority(llmbay_home, monkeypatch):
    """A private authority that nothing trusts yet. Its certificate is `ca.pem` in the home."""
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(llmbay_home / "ca.pem")
    return authority


@pytest.fixture
def serve_tls(authority):
    """Starts a TLS server. With `clients`, it demands a certificate of that authority."""

    def start(certificate=None, clients=None, version=ssl.TLSVersion.TLSv1_3):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.maximum_version = version
        (certificate or authority.issue_cert("127.0.0.1")).configure_cert(context)
        if clients:
            context.verify_mode = ssl.CERT_REQUIRED
            clients.configure_trust(context)
        return servers.enter_context(ScriptedServer(tls=context))

    with contextlib.ExitStack() as servers:
        yield start
