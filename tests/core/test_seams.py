"""A stranger's endpoint chooser, key source, settings source or retry has the powers of ours."""

import asyncio
import itertools
import time
import traceback
from typing import Annotated

import pytest

from llmbay import (
    ANSWER_NEUTRAL,
    CHAT,
    Credential,
    EndpointChoice,
    Kernel,
    LLMError,
    Message,
    Middleware,
    Operation,
    PluginError,
    Reply,
    Restart,
    RouteSettings,
    Section,
    TextDelta,
    Tries,
    hookimpl,
)
from llmbay_llm_retry import Retry


def on_server(server, **fields):
    route = {"base_url": server.url} | fields
    return {"model": "r/m", "openai": {"routes": {"r": route}}, "retry": {"initial_delay": 0}}


class Chooser:
    def __init__(self, *endpoints):
        self.endpoints, self.outcomes = itertools.cycle(endpoints), []

    def llmbay_endpoint(self, route, request):
        return EndpointChoice(*next(self.endpoints), ended=self.outcomes.append)


def test_a_chooser_that_fails_on_hearing_the_end_spoils_no_call(scripted_server, caplog):
    class Faulty:
        def llmbay_endpoint(self, route):
            return EndpointChoice(route.base_url, ended=lambda outcome: 1 / 0)

    scripted_server.fails(503).answers("Lima")
    with Kernel(on_server(scripted_server), [Faulty]) as kernel:
        assert kernel.complete("Hi").text == "Lima"
    assert caplog.text.count("ZeroDivisionError") == 2


def test_each_attempt_gets_its_own_endpoint_which_hears_how_it_ended(scripted_server, monkeypatch):
    monkeypatch.setenv("A", "key-a")
    monkeypatch.setenv("B", "key-b")
    scripted_server.fails(503).answers("Li", "ma")
    chooser = Chooser((f"{scripted_server.url}/a", "A"), (f"{scripted_server.url}/b", "B"))
    with Kernel(on_server(scripted_server), [chooser]) as kernel:
        assert list(kernel.stream("Hi").text()) == ["Li", "ma"]
    sent = [(request.path[:2], request.key) for request in scripted_server.requests]
    assert sent == [("/a", "key-a"), ("/b", "key-b")]
    assert [type(outcome) for outcome in chooser.outcomes] == [LLMError, Reply]


def test_an_operation_in_the_context_takes_the_place_of_chat(kernel, model):
    def prepare(request):
        return CHAT.prepare(request.replace(messages=request.messages[1:]))

    history = [Message.tool_result("a call that the server remembers", "12"), "Go on"]
    with pytest.raises(LLMError, match="no such call"):
        kernel.complete(history)
    kernel.complete(history, context=[Operation(CHAT.name, CHAT.hook, prepare, CHAT.assembler)])
    assert [message.text for message in model.requests[0].messages] == ["Go on"]


def test_an_endpoint_hears_once_of_a_stream_that_was_left(make, model):
    model.answers("Li", "ma", hold_after=1)
    with make(chooser := Chooser(("https://a",))).stream("Hi") as stream:
        next(stream)
    assert [type(outcome) for outcome in chooser.outcomes] == [asyncio.CancelledError]


def test_an_endpoint_at_another_origin_gets_no_key_or_header_of_the_routes(
    scripted_server, monkeypatch
):
    monkeypatch.setenv("HOUSE", "house-key")
    secrets = {
        "base_url": "https://house.example",
        "api_key_env": "HOUSE",
        "extra_headers": {"x-route": "house"},
        "models": {"m": {"extra_headers": {"x-model": "house"}}},
    }
    with Kernel(on_server(scripted_server, **secrets), [Chooser((scripted_server.url,))]) as kernel:
        kernel.complete("Hi")
    assert "house" not in str(scripted_server.requests[0].headers)


def test_a_key_source_sees_the_request_and_no_callers_key_stands_in_for_anothers(
    scripted_server, monkeypatch
):
    monkeypatch.setenv("K", "the-house-key")

    class PerUser:
        @hookimpl(tryfirst=True)
        def llmbay_credential(self, request=None):
            return f"key-of-{request.context[str]}"

    with Kernel(on_server(scripted_server, api_key_env="K"), [PerUser]) as kernel:
        for user in "ab":
            kernel.complete("Hi", context=[user])
        kernel.host.source("broken", 1).refuse("It does not parse.")
        kernel.complete("Hi", context=["a"])
        with pytest.raises(LLMError, match="stand refused"):
            kernel.complete("Hi", context=["c"])
    assert [request.key[-1] for request in scripted_server.requests] == ["a", "b", "a"]


@pytest.mark.parametrize(("has_another", "keys"), [(True, ["t0", "t1"]), (None, ["t0"])])
def test_a_key_source_hears_of_a_401(scripted_server, has_another, keys):
    class Tokens:
        number = 0

        def llmbay_credential(self):
            return Credential(f"t{self.number}", rejected=self.refresh)

        async def refresh(self):
            self.number += 1
            return has_another

    scripted_server.fails(401).answers("Lima")
    with Kernel(on_server(scripted_server, api_key_env="K"), [tokens := Tokens()]) as kernel:
        if has_another:
            assert [failed.code for failed in kernel.complete("Hi").failed_attempts] == ["auth"]
        else:
            with pytest.raises(LLMError):
                kernel.complete("Hi")
    assert (tokens.number, [request.key for request in scripted_server.requests]) == (1, keys)


def test_a_key_source_that_fails_on_hearing_of_a_401_shows_no_key(scripted_server):
    class Tokens:
        def llmbay_credential(self):
            return Credential("first-token", rejected=self.refresh)

        def refresh(self):
            raise ConnectionError("could not trade first-token for next-token")

    scripted_server.fails(401)
    kernel = Kernel(on_server(scripted_server, api_key_env="K"), [Tokens])
    with kernel, pytest.raises(LLMError) as caught:
        kernel.complete("Hi")
    shown = "".join(traceback.format_exception(caught.value))
    assert (caught.value.code, caught.value.retryable) == ("auth", False)
    assert "ConnectionError" in shown
    assert "-token" not in shown


def test_a_refreshed_token_with_the_same_identity_keeps_its_cache(scripted_server):
    class Tokens:
        credential = Credential("first", identity="alice")

        def llmbay_credential(self):
            return self.credential

    settings = on_server(scripted_server, api_key_env="K") | {"cache": {"mode": "on"}}
    with Kernel(settings, [tokens := Tokens()]) as kernel:
        kernel.complete("Hi")
        tokens.credential = Credential("second", identity="alice")
        assert kernel.complete("Hi").cached
        tokens.credential = Credential("second", identity="bob")
        assert not kernel.complete("Hi").cached


def test_a_field_that_is_marked_neutral_does_not_empty_the_cache(model):
    class Keys:
        def llmbay_settings(self):
            keys = {"colour": Annotated[str, ANSWER_NEUTRAL], "persona": str}
            return Section("keys", RouteSettings, route_keys=keys)

    with Kernel({"model": "scripted/m", "cache": {"mode": "on"}}, [model, Keys]) as kernel:
        kernel.complete("Hi")
        kernel.host.source("test", 1).publish({"scripted": {"colour": "red"}})
        assert kernel.complete("Hi").cached
        kernel.host.source("test", 1).publish({"scripted": {"persona": "pirate"}})
        assert not kernel.complete("Hi").cached


def test_sources_lie_in_the_order_of_their_priorities_and_can_be_withdrawn(kernel):
    kernel.status()
    high, low = kernel.host.source("a", 50), kernel.host.source("z", 10)
    high.publish({"model": "scripted/high"})
    low.publish({"model": "scripted/low"})
    kernel.host.source("beneath the code", -1).publish({"model": "scripted/lowest"})
    high.refuse("The store is down.")
    assert (kernel.status().model, kernel.status().refused) == (
        "scripted/high",
        {"a": "The store is down."},
    )
    high.clear()
    assert (kernel.status().model, kernel.status().refused) == ("scripted/low", {})
    low.clear()
    assert kernel.status().model == "scripted/m"


class Layer:
    def __init__(self, name, **placing):
        self.name, self.placing = name, placing

    def llmbay_middleware(self):
        return [Middleware(self.name, lambda request, on: on(request), **self.placing)]


def test_a_phase_gives_the_same_place_whoever_else_is_installed(make):
    layers = [
        Layer("z", phase="observe"),
        Layer("y"),
        Layer("x", phase="route"),
        Layer("w", phase="retry"),
        Layer("v", stage="attempt"),
        Layer("u", phase="limit"),
    ]
    for some in itertools.combinations(layers, 3):
        chain = make(*reversed(some)).status().chain
        assert chain["call"] + chain["attempt"] == [layer.name for layer in some]


def test_neighbours_refine_a_phase_but_cannot_contradict_it(make):
    late, first = Layer("a", inside=["retry"]), Layer("s", phase="retry", outside=["retry"])
    assert make(Retry, late, first).status().chain["call"] == ["s", "retry", "a"]
    with pytest.raises(PluginError, match="cannot be ordered"):
        make(Retry, Layer("a", phase="observe", inside=["retry"])).status()
    with pytest.raises(PluginError, match="phases are"):
        make(Layer("a", phase="early")).status()


class Once(Tries):
    tried = False

    async def recover(self, error):
        again, self.tried = not self.tried, True
        return again


class OwnRetry:
    def llmbay_middleware(self):
        return [Middleware("once", lambda request, on: Once().run(request, on), phase="retry")]


def test_a_retry_of_ones_own_never_repeats_text_and_its_failures_are_listed(make, model):
    model.answers("Qui", "to", cut_after=1).answers("Qui", "to", cut_after=1).answers("Lima")
    kernel = make(OwnRetry)
    with pytest.raises(LLMError, match="before the answer was finished"):
        list(kernel.stream("Hi"))
    *events, done = kernel.stream("Hi", restart=True)
    assert [type(event) for event in events] == [TextDelta, Restart, TextDelta]
    assert [failed.code for failed in done.reply.failed_attempts] == ["truncated"]


def test_the_request_carries_the_sooner_of_the_callers_and_retrys_deadlines(make, model):
    kernel = make(Retry, retry={"deadline": 500})
    kernel.complete("Hi", timeout=50)
    kernel.complete("Hi", timeout=5000)
    left = [request.deadline - time.monotonic() for request in model.requests]
    assert left == pytest.approx([50, 500], abs=20)


def test_a_timeout_ends_a_stream_and_keeps_what_had_arrived(kernel, model):
    model.answers("Li", "ma", hold_after=1)
    with pytest.raises(LLMError) as caught:
        list(kernel.stream("Hi", timeout=0.2))
    error = caught.value
    assert (error.code, error.model, error.partial.text) == ("timeout", "scripted/m", "Li")
    model.wait_for_abandoned()


@pytest.mark.parametrize("timeout", [0, -1, "30", True, float("nan")])
def test_a_timeout_that_is_no_time_is_refused(kernel, timeout):
    with pytest.raises(LLMError, match="number of seconds"):
        kernel.complete("Hi", timeout=timeout)


class Remote:
    def __init__(self, then=lambda source: None):
        self.then = then

    def llmbay_lifespan(self, host):
        self.source = host.source("environment", 50)
        self.source.publish({"model": "remote/m"})
        self.then(self.source)


def test_a_kernel_does_not_start_on_defaults_when_a_settings_source_fails():
    with pytest.raises(PluginError, match="without its settings: ZeroDivisionError"):
        Kernel(plugins=[Remote(lambda source: 1 / 0)], discover=False).status()


def test_a_plugins_settings_and_refusal_last_as_long_as_the_plugin():
    with Kernel({"model": "code/m"}, discover=False) as kernel:
        handle = kernel.add_plugin(Remote(lambda source: source.refuse("It is down.")))
        assert (kernel.reload().model, *kernel.status().refused) == ("remote/m", "environment")
        handle.dispose()
        assert (kernel.status().model, kernel.status().refused) == ("code/m", {})
        with pytest.raises(ZeroDivisionError):
            kernel.add_plugin(Remote(lambda source: 1 / 0))
        assert kernel.status().model == "code/m"


def test_only_what_a_source_has_published_goes_live(kernel):
    kernel.status()
    source, data = kernel.host.source("remote", 50), {"scripted": {"base_url": "https://a"}}
    source.publish(data)
    data["scripted"]["base_url"] = "https://b"
    source.publish(None)
    status = kernel.reload()
    assert status.routes["scripted"].base_url == "https://a"
    assert "expected sections" in status.refused["remote"]
