"""Tokens are fetched when needed, once for all callers, and renewed before they fail."""

import asyncio
import json
import time

import pytest
from click.testing import CliRunner

from llmbay import LLMError
from llmbay_cli import main
from llmbay_testing import Answer, Failure

pytestmark = pytest.mark.clouds
QUICK = {"retry": {"initial_delay": 0}}


@pytest.fixture(params=["aws", "entra", "google"])
def auth(request):
    return request.param


@pytest.fixture
def tokens(sign_in, auth):
    return sign_in(auth)


@pytest.fixture
def revoked():
    return set()


@pytest.fixture
def server(scripted_server, revoked):
    def decide(request):
        token = token_of(request)
        return Failure(401, f"Refused {token}") if token in revoked else Answer(["Hello"])

    return scripted_server.responds(decide)


@pytest.fixture
def route(server, auth, tokens):
    return {"base_url": f"{server.url}/v1", "auth": auth, "region": "us-east-1"}


@pytest.fixture
def kernel(connect, route):
    return connect("openai", {"model": "cloud/m", **QUICK}, **route)


@pytest.fixture
def skip_ahead(monkeypatch):
    now = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: now() + seconds)


def token_of(request):
    return request.headers.get("x-amz-security-token") or request.key


def used(server):
    return [int(token_of(request).rpartition("-")[2]) for request in server.requests]


async def test_callers_share_one_sign_in_which_blocks_no_loop_and_outlives_a_cancelled_one(
    kernel, tokens, server
):
    tokens.open.clear()
    first, *others = [asyncio.create_task(kernel.aio.complete("Hi")) for _ in range(10)]
    blocking = asyncio.create_task(asyncio.to_thread(kernel.complete, "Hi"))
    assert await asyncio.to_thread(tokens.asked.acquire, timeout=30)
    first.cancel()
    tokens.open.set()
    await asyncio.gather(blocking, *others)
    assert (used(server), len(tokens.requests)) == ([1] * 10, 1)


def test_a_token_is_renewed_ahead_of_its_expiry_and_nobody_waits(
    kernel, tokens, server, auth, skip_ahead
):
    kernel.complete("Hi")
    tokens.asked.acquire()
    tokens.open.clear()
    skip_ahead(2900 if auth == "aws" else 3500)
    kernel.complete("Hi")
    assert tokens.asked.acquire(timeout=30)
    assert used(server) == [1, 1]
    tokens.open.set()
    while used(server)[-1] == 1:
        kernel.complete("Hi")


def test_an_expired_token_is_never_sent(kernel, tokens, server, skip_ahead):
    kernel.complete("Hi")
    skip_ahead(3700)
    tokens.lifetime = 7200
    kernel.complete("Hi")
    assert used(server) == [1, 2]


def test_each_call_renews_once_after_a_401_and_shows_no_token(kernel, server, revoked):
    revoked.add("made-up-token-1")
    assert kernel.complete("Hi").text == "Hello"
    revoked.update(f"made-up-token-{number}" for number in range(10))
    with pytest.raises(LLMError, match=r"Refused \[key\]") as caught:
        kernel.complete("Hi")
    assert (caught.value.code, used(server)) == ("auth", [1, 2, 2, 3])


def test_a_refused_sign_in_sends_nothing_and_is_tried_again_by_the_next_call(
    kernel, tokens, server
):
    tokens.refuses = True
    with pytest.raises(LLMError, match="Signing in failed") as caught:
        kernel.complete("Hi")
    assert (caught.value.code, server.connections) == ("missing_credential", 0)
    tokens.refuses = False
    assert kernel.complete("Hi").text == "Hello"


def test_the_cache_outlives_a_token_and_signs_nobody_in(connect, route, tokens):
    replies = [
        connect("openai", {"cache": {"mode": "on"}}, **route).complete("Hi", model="cloud/m")
        for _ in range(2)
    ]
    assert ([reply.cached for reply in replies], len(tokens.requests)) == ([False, True], 1)


def test_only_a_check_signs_in_from_the_command_line(route, tokens, auth, llmbay_home):
    settings = {"model": "cloud/m", "openai": {"routes": {"cloud": route}}}
    (llmbay_home / "settings.yaml").write_text(json.dumps(settings))
    assert f"auth:{auth} signs in" in CliRunner().invoke(main, ["status"]).output
    assert (
        f"auth:{auth}  sign-in  used by cloud" in CliRunner().invoke(main, ["keys", "list"]).output
    )
    assert not tokens.requests
    assert "cloud: ok" in CliRunner().invoke(main, ["status", "--check"]).output


def test_a_calls_own_url_or_key_is_not_signed(kernel, server, tokens):
    kernel.complete("Hi", base_url=f"{server.url}/other")
    kernel.complete("Hi", api_key="the-callers-key")
    assert (list(map(token_of, server.requests)), tokens.requests) == (
        [None, "the-callers-key"],
        [],
    )


@pytest.mark.parametrize("auth", ["google"])
def test_a_token_server_that_is_down_is_retried(kernel, tokens):
    tokens.shutdown()
    tokens.server_close()
    with pytest.raises(LLMError, match="Signing in failed") as caught:
        kernel.complete("Hi")
    assert (caught.value.code, len(caught.value.failed_attempts)) == ("connection", 5)


@pytest.mark.parametrize("auth", ["google"])
def test_a_key_pasted_in_place_of_its_path_is_not_shown(kernel, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", '{\n "private_key": "hush-hush"\n}')
    with pytest.raises(LLMError, match="path of a key file") as caught:
        kernel.complete("Hi")
    assert "hush" not in f"{caught.value} {caught.value.__context__}"


def test_a_pool_shares_a_token_and_loses_no_endpoint_to_a_stale_one(
    connect, server, tokens, auth, revoked
):
    revoked.add("made-up-token-1")
    endpoints = [{"base_url": f"{server.url}/{name}/v1"} for name in "ab"]
    kernel = connect("openai", QUICK, endpoints=endpoints, auth=auth, region="us-east-1")
    for _ in range(30):
        kernel.complete("Hi", model="cloud/m")
    assert used(server) == [1, *[2] * 30]
    assert {request.path[1] for request in server.requests[1:]} == {"a", "b"}
