"""A credential's auth signs exactly what goes out."""

import hashlib

import httpx
import pytest

from llmbay import Credential, LLMError, hookimpl
from llmbay_testing import ScriptedServer

TOKEN = "session-0123456789"


def digest(method, path, headers, body):
    lines = [method, path, *(f"{k}:{v}" for k, v in sorted(headers.items()) if k != "signature")]
    return hashlib.sha256("\n".join(lines).encode() + body).hexdigest()


class Signer(httpx.Auth):
    def auth_flow(self, request):
        request.url = request.url.copy_add_param("scope", "a/b c")
        request.headers["token"] = f"Bearer {TOKEN}"
        path = request.url.raw_path.decode()
        request.headers["signature"] = digest(
            request.method, path, request.headers, request.content
        )
        yield request
        yield request


@pytest.fixture
def signing(connect):
    def make(auth, **fields):
        class Cloud:
            @hookimpl
            def llmbay_credential(self):
                return Credential("an-identity", auth=auth)

        return connect([Cloud()], api_key_env="CLOUD", **fields)

    return make


@pytest.mark.parametrize("prompt", ["¿Qué tal?", "x" * 2**21], ids=["short", "sliced"])
def test_the_signature_covers_what_arrives_and_no_key_is_added(signing, server, protocol, prompt):
    kernel = signing(Signer(), base_url=f"{server.url}/é/v1%3A0?version=1")
    kernel.complete(prompt, model=f"{protocol}/m", extra_headers={"X-Team": "a"})
    (got,) = server.requests
    assert got.headers["signature"] == digest("POST", got.path, got.headers, got.content)
    assert (got.key, got.headers["x-team"]) == (None, "a")
    assert got.path.startswith("/%C3%A9/v1%3A0/")


def test_a_model_list_is_signed(signing, server):
    server.sends(b'{"data": []}')
    signing(Signer()).models("chat")
    (got,) = server.requests
    assert got.headers["signature"] == digest("GET", got.path, got.headers, b"")


def test_a_refusal_is_not_answered_by_the_auth_and_shows_no_token(signing, server):
    server.fails(401, f"Bad token {TOKEN}")
    with pytest.raises(LLMError, match="Bad token") as caught:
        signing(Signer()).complete("Hi", model="chat/m")
    assert (TOKEN in str([caught.value, vars(caught.value)]), len(server.requests)) == (False, 1)


def test_an_auth_that_fails_or_turns_elsewhere_sends_nothing(signing, server):
    class Broken(httpx.Auth):
        def auth_flow(self, request):
            raise KeyError("region")

    class Straying(httpx.Auth):
        def auth_flow(self, request):
            yield httpx.Request("POST", elsewhere.url)

    with ScriptedServer() as elsewhere:
        for auth in (Broken(), Straying()):
            with pytest.raises(LLMError, match="nothing was sent") as caught:
                signing(auth).complete("Hi", model="chat/m")
            assert caught.value.code == "missing_credential"
        assert (server.connections, elsewhere.connections) == (0, 0)
