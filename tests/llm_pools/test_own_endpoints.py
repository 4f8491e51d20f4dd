"""Calls that bring their own key, URL or tenant."""

import gc
import logging
import pickle
import traceback

import pytest

from llmbay import AsyncKernel, Credential, LLMError, Middleware, Request, hookimpl
from llmbay_conversation import Conversation
from llmbay_llm_limits import Limits
from llmbay_llm_pools import Pools
from llmbay_testing import Answer, Failure
from llmbay_tokens import charges

NO_RETRY = {"max_retries": 0}


@pytest.fixture
def secrets(monkeypatch):
    monkeypatch.setenv("HOUSE", "house-key")
    return {
        "api_key_env": "HOUSE",
        "extra_headers": {"x-token": "house-token"},
        "models": {"m": {"extra_headers": {"x-model": "house-model"}}},
    }


class TenantKeys:
    @hookimpl(tryfirst=True)
    def llmbay_credential(self, request):
        has_one = request and request.tenant in ("acme", "bolt")
        return f"{request.tenant}-key" if has_one else None


def test_a_calls_key_serves_that_call_alone(house, replicas, secrets):
    server = replicas[0].answers("ok")
    kernel = house(base_url=server.url, **secrets)
    kernel.complete("Hi", api_key="acme-key")
    kernel.complete("Hi")
    assert [request.key for request in server.requests] == ["acme-key", "house-key"]


@pytest.mark.parametrize("is_pool", [False, True])
@pytest.mark.parametrize("at", [0, 1], ids=["the route's origin", "another"])
def test_a_calls_url_gets_nothing_of_the_routes(house, replicas, secrets, is_pool, at):
    where, own = {"base_url": replicas[0].url}, replicas[at].answers("ok")
    kernel = house(**({"endpoints": [where]} if is_pool else where), **secrets)
    kernel.complete("Hi", base_url=own.url)
    kernel.complete("Hi", base_url=own.url, api_key="acme-key")
    assert [request.key for request in own.requests] == [None, "acme-key"]
    assert "house-" not in str([request.headers for request in own.requests])


def test_embeddings_go_to_a_calls_url_without_the_routes_certificate(house, replicas, secrets):
    seen = []

    class Watcher:
        @hookimpl
        def llmbay_middleware(self):
            def run(request, call_next):
                seen.append(request.route.settings.tls.cert_file)
                return call_next(request)

            return [Middleware("watcher", run, phase="send", operations=["*"])]

    own = replicas[1]
    kernel = house(Watcher, base_url=replicas[0].url, tls={"cert_file": "me.pem"}, **secrets)
    kernel.embed("Hi", model="house/m", base_url=own.url, api_key="acme-key", tenant="acme")
    (request,) = own.embeddings.requests
    assert (request.key, seen) == ("acme-key", [None])
    assert "house-" not in str(request.headers)


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": " "},
        {"api_key": "secret\nkey"},
        {"api_key": b"secret"},
        {"api_key": Credential("secret", origins="http://127.0.0.1:1")},
        {"api_key": "secret", "model": "task/chat"},
        {"base_url": ""},
        {"base_url": "http://me:secret@127.0.0.1:1"},
        {"tenant": ""},
        {"tenant": 7},
    ],
    ids=repr,
)
def test_what_cannot_be_used_sends_nothing(house, replicas, secrets, options):
    router = {"router": {"tasks": {"chat": {"models": ["house/m", "other/m"]}}}}
    kernel = house(base_url=replicas[0].url, sections=router, **secrets)
    with pytest.raises(LLMError, match=next(iter(options))) as raised:
        kernel.complete("Hi", **options)
    assert "secret" not in str(raised.value)
    assert not replicas[0].requests


def test_a_calls_key_shows_nowhere(house, replicas, caplog, llmbay_home):
    key = "acme-" + "key-123"
    server = replicas[0].fails(500, f"Nobody knows {key}.")
    kernel = house(base_url=server.url, retry={"max_retries": 1, "initial_delay": 0})
    conversation = Conversation(kernel, "acme", api_key=key)
    with caplog.at_level(logging.DEBUG), pytest.raises(LLMError) as raised:
        conversation.run("Hi")
    request = Request.build(kernel.host, "Hi", api_key=key)
    shown = [request, vars(conversation), conversation.journal(), caplog.text, vars(raised.value)]
    shown += [traceback.format_exception(raised.value), pickle.dumps([request, raised.value])]
    shown += [file.read_bytes() for file in llmbay_home.rglob("*") if file.is_file()]
    assert server.requests[0].key == key
    assert key not in repr(shown)


def test_a_conversations_key_does_not_follow_it_to_another_route(house, replicas):
    urls = [{"base_url": server.answers("ok").url} for server in replicas]
    kernel = house(sections={"openai": {"routes": {"house": urls[0], "other": urls[1]}}})
    conversation = Conversation(kernel, api_key="acme-key")
    conversation.run("Hi")
    conversation.select("other/m")
    with pytest.raises(LLMError, match="is for route 'house'"):
        conversation.run("And?")
    conversation.run(api_key="other-key")
    assert [request.key for request in replicas[1].requests] == ["other-key"]


@pytest.mark.parametrize("model", [None, "task/chat"])
def test_a_calls_key_does_not_follow_a_setting_to_another_route(house, replicas, model):
    def leading_to(name):
        return {"model": name, "router": {"tasks": {"chat": {"models": [name]}}}}

    old, new, own = [{"base_url": server.answers("ok").url} for server in replicas]
    routes = {"openai": {"routes": {"house": old, "other": new}}}
    kernel = house(sections=routes | leading_to("house/m"))
    source = kernel.host.source("an edit", 500)
    source.publish(leading_to("other/m"))
    for ask in (
        lambda: kernel.complete("Hi", model=model, api_key="acme-key"),
        lambda: Conversation(kernel, model=model, api_key="acme-key").run("Hi"),
    ):
        with pytest.raises(LLMError, match="moved from route 'house' to 'other'"):
            ask()
    kernel.complete("Hi", model="other/m", api_key="named")
    kernel.complete("Hi", model=model, api_key=Credential("bound", origins=new["base_url"]))
    kernel.complete("Hi", model=model, api_key="with-url", **own)
    source.publish(leading_to("house/larger"))
    kernel.complete("Hi", model=model, api_key="acme-key")
    keys = [[request.key for request in server.requests] for server in replicas]
    assert keys == [["acme-key"], ["named", "bound"], ["with-url"]]


def test_an_attempt_is_priced_by_the_url_that_it_went_to(house, replicas):
    *pool, own = urls = [server.answers("ok").url for server in replicas]
    kernel = house(endpoints=[{"base_url": url} for url in pool])
    replies = [kernel.complete("Hi", base_url=url) for url in (None, None, own)]
    assert [charge.url for reply in replies for charge in charges(kernel, reply)] == urls


def test_a_401_names_the_key_that_was_used(house, replicas, secrets):
    url = replicas[0].fails(401).url
    kernel = house(base_url=url, **secrets)
    for options, remedy in [
        ({}, "Check the route's key"),
        ({"api_key": "acme-key"}, "Check the call's api_key="),
        ({"base_url": url}, "Pass api_key= too"),
    ]:
        with pytest.raises(LLMError, match=remedy):
            kernel.complete("Hi", **options)


def test_a_conversation_that_is_a_tool_has_its_callers_tenant(kernel, model):
    model.answers(calls=[("helper", {"prompt": "Look."})]).answers("Seen.")
    helper = Conversation(kernel).as_tool("helper", "Helps.")
    Conversation(kernel, tools=[helper], tenant="acme").run("Hi")
    assert [request.tenant for request in model.requests] == ["acme"] * 3


@pytest.mark.parametrize("brings_key", [False, True], ids=["from a source", "from the call"])
@pytest.mark.parametrize("failure", [Failure(401), Failure(429, headers={"retry-after": "200"})])
def test_one_tenants_trouble_is_its_own(house, replicas, secrets, brings_key, failure):
    server = replicas[0].responds(lambda r: failure if r.key == "acme-key" else Answer(["ok"]))
    endpoints = [{"base_url": server.url}]
    kernel = house(TenantKeys, endpoints=endpoints, limits={}, retry=NO_RETRY, **secrets)

    def ask(tenant):
        key = f"{tenant}-key" if brings_key and tenant else None
        return kernel.complete("Hi", tenant=tenant, api_key=key, timeout=5)

    for _ in range(1 if failure.status == 429 else 4):
        with pytest.raises(LLMError, match=str(failure.status)):
            kernel.complete("Hi", tenant="acme", api_key="acme-key" if brings_key else None)
    assert kernel.status().routes["house"].endpoints[0].trouble is None
    assert [ask(tenant).text for tenant in ("bolt", None)] == ["ok", "ok"]
    assert [request.key for request in server.requests[-2:]] == ["bolt-key", "house-key"]


def test_tenants_on_the_routes_key_share_its_pause(house, replicas, secrets):
    server = replicas[0].fails(429, headers={"retry-after": "200"})
    kernel = house(TenantKeys, base_url=server.url, limits={}, retry=NO_RETRY, **secrets)
    with pytest.raises(LLMError, match="429"):
        kernel.complete("Hi", tenant="small")
    with pytest.raises(LLMError, match="paused"):
        kernel.complete("Hi", tenant="tiny", timeout=5)


def test_tenants_keys_and_urls_each_have_their_own_cache(house, replicas):
    urls = [server.answers("ok").url for server in replicas]
    kernel = house(base_url=urls[0], sections={"cache": {"mode": "on"}})
    calls = [{}, {"tenant": "a"}, {"tenant": "b"}, {"api_key": "key"}, {"base_url": urls[1]}]
    cached = [kernel.complete("Hi", **options).cached for options in calls * 2]
    assert cached == [False] * 5 + [True] * 5


async def test_tenants_that_have_gone_leave_nothing_behind(scripted_model):
    settings = {"model": "scripted/m", "scripted": {"limits": {"concurrency": 2}}}
    kernel = AsyncKernel(settings, [scripted_model.answers("ok"), Limits, Pools], discover=False)

    async def objects_after(tenants):
        for n in tenants:
            url = f"http://127.0.0.1:1/{n}"  # a name only: the model is in process
            await kernel.complete("Hi", tenant=str(n), api_key=f"key-{n}", base_url=url)
        scripted_model.requests.clear()
        gc.collect()
        return len(gc.get_objects())

    before = await objects_after(range(260))
    assert await objects_after(range(260, 780)) - before < 520
