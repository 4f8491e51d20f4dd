import asyncio
import contextlib
import threading

import pytest

from llmbay import (
    AsyncKernel,
    Finish,
    LLMError,
    Middleware,
    PluginError,
    SettingsError,
    TextDelta,
)
from llmbay_testing import ScriptedModel


async def adapter(call):
    yield TextDelta(f"{call.route.name} {call.route.base_url} {call.key and call.key.reveal()}")
    yield Finish()


def test_replace_swaps_all_routes_and_a_refused_one_leaves_the_old(kernel):
    handle = kernel.register_adapter(adapter, ["a", "b"])
    handle.replace(["b", "c"])
    before = kernel.status()
    assert list(before.routes) == ["b", "c", "scripted"]
    with pytest.raises(PluginError, match="'adapter' and 'scripted'"):
        handle.replace(["d", "scripted"])
    assert kernel.status() == before
    assert kernel.complete("Hi", model="c/m").text.startswith("c ")
    handle.dispose()
    assert list(kernel.status().routes) == ["scripted"]


def test_no_observer_ever_sees_a_route_missing(make):
    seen, stop = set(), threading.Event()

    class Watcher:
        def llmbay_record(self, record):
            seen.add(tuple(kernel.status().routes))

    kernel = make()
    handle = kernel.register_adapter(adapter, ["a", "kept"])
    kernel.add_plugin(Watcher)

    def call():
        while not stop.is_set():
            seen.add(kernel.complete("Hi", model="kept/m").model)
            seen.add(tuple(sorted(kernel.host.generation.routes)))

    caller = threading.Thread(target=call)
    caller.start()
    for turn in range(300):
        handle.replace(["ab"[turn % 2], "kept"])
    stop.set()
    caller.join()
    assert seen == {("a", "kept", "scripted"), ("b", "kept", "scripted"), "kept/m"}


def test_a_stream_outlives_its_adapter(kernel):
    other = ScriptedModel().answers("Li", "ma", hold_after=1)
    handle = kernel.register_adapter(other.llmbay_stream, ["brief"])
    with kernel.stream("Hi", model="brief/m") as stream:
        next(stream)
        handle.dispose()
        other.release()
        assert list(stream.text()) == ["ma"]


def test_a_bad_section_keeps_its_last_good_value_while_others_advance(make, observer):
    kernel = make(ScriptedModel("other"), observer)

    def publish(seed, url):
        kernel.host.source("test", 1).publish(
            {"scripted": {"seed": seed}, "other": {"base_url": url}}
        )

    kernel.status()
    publish(1, "http://one")
    publish("many", "http://two")
    publish("many", "http://three")
    status = kernel.status()
    assert status.routes["other"].base_url == "http://three"
    assert "scripted.seed" in status.refused["scripted"]
    assert (kernel.complete("Hi").params, len(observer.of("refused"))) == ({"seed": 1}, 1)
    publish(2, "http://three")
    assert (kernel.complete("Hi").params, kernel.status().refused) == ({"seed": 2}, {})


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"scriptd": {"base_url": "http://new"}}, "did you mean scripted"),
        ({"scripted": None, "base_url": "http://new"}, "base_url: unknown field"),
        ({"scripted": {"base_url": None}}, "expected a URL"),
        ({"scripted": {"base_ulr": "http://new"}}, "did you mean base_url"),
        ({"scripted": {"base_url": "http://a", "baseURL": "http://b"}}, "given twice"),
    ],
)
def test_a_slip_never_sends_a_route_back_to_its_defaults(kernel, edit, words):
    kernel.status()
    kernel.host.source("test", 1).publish({"scripted": {"base_url": "http://gateway"}})
    before = kernel.status()
    kernel.host.source("test", 1).publish(edit)
    after = kernel.status()
    assert (after.generation, after.routes) == (before.generation, before.routes)
    assert words in str(after.refused)


@pytest.mark.parametrize(
    "fields",
    [
        {"api_key": "sk-SECRET"},
        {"api_key_env": "sk-SECRET"},
        {"api_key_env": "gsk_SECRET0123456789abcdefghijkl"},
        {"base_url": "https://me:SECRET@example.com"},
        {"base_url": "https://example.com/?key=SECRET"},
        {"extra_headers": {"Authorization": "Bearer SECRET"}},
    ],
)
def test_a_key_in_settings_is_refused_at_start_up_unechoed(make, fields):
    with pytest.raises(SettingsError, match="key") as caught:
        make(scripted=fields).status()
    assert "SECRET" not in str(caught.value)


def test_settings_of_plugins_that_are_not_installed_only_warn(make):
    status = make(telemetry={"on": True}, scripted={"retry": {"max_retries": 1}}).status()
    assert ["telemetry" in status.warnings[0], "retry" in status.warnings[1]] == [True, True]


def test_a_source_lies_over_the_settings_in_code_whatever_the_spelling(make):
    kernel = make(scripted={"max_tokens": 1, "seed": 2})
    kernel.status()
    kernel.host.source("test", 1).publish({"scripted": {"maxTokens": "30"}})
    assert kernel.complete("Hi").params == {"max_tokens": 30, "seed": 2}


def test_a_misspelt_parameter_is_refused(kernel):
    with pytest.raises(LLMError, match="Did you mean temperature"):
        kernel.complete("Hi", temprature=1)


async def test_an_attempt_that_waited_does_not_take_the_new_key_to_the_old_url(monkeypatch):
    waiting, go = asyncio.Event(), asyncio.Event()

    class Queue(ScriptedModel):
        llmbay_stream = staticmethod(adapter)

        def llmbay_middleware(self):
            return [Middleware("queue", self.wait, stage="attempt")]

        async def wait(self, request, call_next):
            waiting.set()
            await go.wait()
            async for event in call_next(request):
                yield event

    monkeypatch.setenv("KEY", "old-key")
    settings = {"q": {"base_url": "http://old", "api_key_env": "KEY"}}
    async with AsyncKernel(settings, [Queue("q")], discover=False) as kernel:
        call = asyncio.create_task(kernel.complete("Hi", model="q/m"))
        await waiting.wait()
        kernel.host.source("test", 1).publish({"q": settings["q"] | {"base_url": "http://new"}})
        monkeypatch.setenv("KEY", "new-key")
        go.set()
        assert (await call).text == "q http://new new-key"


def test_a_change_that_arrives_while_plugins_stop_does_not_deadlock(make):
    class Watching:
        @contextlib.contextmanager
        def llmbay_lifespan(self, host):
            self.host = host
            yield
            publish, late = host.source("file", 1).publish, {"model": "scripted/late"}
            self.watcher = threading.Thread(target=publish, args=[late], daemon=True)
            self.watcher.start()
            self.watcher.join(10)
            self.stuck = self.watcher.is_alive()

        def llmbay_record(self, record):
            self.model = self.host.generation.model

    with make(plugin := Watching()):
        pass
    assert (plugin.stuck, plugin.model) == (False, "scripted/m")
