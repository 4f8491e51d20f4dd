"""A plugin that breaks never lets a call past it, hangs the loop, or shows a key."""

import asyncio
import signal
import traceback

import pytest

from llmbay import Kernel, LLMError, Middleware, PluginError, Route, RouteSettings, hookimpl

KEY = "sk-very-secret"


class Guard:
    def __init__(self, words_file):
        self.words_file = words_file

    def llmbay_middleware(self):
        words = self.words_file.read_text().split()

        def run(request, call_next):
            if any(word in request.messages[-1].text for word in words):
                raise LLMError("Forbidden.", "invalid_request")
            return call_next(request)

        return [Middleware("guard", run)]


def test_middleware_keeps_its_last_good_form_until_its_hook_works_again(make, model, tmp_path):
    (words := tmp_path / "words").write_text("old")
    kernel = make(Guard(words))
    kernel.status()
    words.unlink()
    for number in range(2):
        kernel.host.source("test", 1).publish({"model": f"scripted/{number}"})
        assert "FileNotFoundError" in kernel.status().failed_plugins["Guard"]
        with pytest.raises(LLMError):
            kernel.complete("old")
    words.write_text("new")
    assert kernel.reload().failed_plugins == {}
    with pytest.raises(LLMError):
        kernel.complete("new")
    assert (kernel.complete("old").model, len(model.requests)) == ("scripted/1", 1)


class NoLifespan(Guard):
    def llmbay_lifespan(self):
        raise OSError


class WrongType(Guard):
    def llmbay_middleware(self):
        return [self.words_file]


@pytest.mark.parametrize("kind", [Guard, NoLifespan, WrongType])
def test_a_kernel_does_not_start_without_middleware_that_it_was_given(make, model, tmp_path, kind):
    kernel = make(kind(tmp_path / "absent"))
    for _ in range(2):
        with pytest.raises(PluginError, match=f"{kind.__name__}.*must not go past"):
            kernel.complete("Hi")
    assert not model.requests


def test_middleware_that_fails_is_not_added(kernel, tmp_path):
    with pytest.raises(PluginError, match="FileNotFoundError"):
        kernel.add_plugin(Guard(tmp_path / "absent"))
    assert "Guard" not in kernel.status().plugins


def test_middleware_that_insists_on_a_route_that_has_moved_ends_the_call(make, model):
    requests = []

    class Sticky:
        def llmbay_middleware(self):
            return [
                Middleware("sticky", lambda r, on: requests.append(r) or on(requests[0]), "attempt")
            ]

    kernel = make(Sticky, scripted={"base_url": "https://a"})
    kernel.complete("Hi")
    kernel.host.source("test", 1).publish({"scripted": {"base_url": "https://b"}})
    with pytest.raises(LLMError, match="has since changed"):
        kernel.complete("Hi")
    assert (len(requests), len(model.requests)) == (2, 1)


def generator(self):
    yield


async def coroutine(self): ...


@pytest.mark.parametrize(
    ("hooks", "words"),
    [
        ({"llmbay_credential": hookimpl(wrapper=True)(lambda self: (yield))}, "wrapper"),
        ({"llmbay_record": hookimpl(hookwrapper=True)(generator)}, "wrapper"),
        ({"llmbay_middleware": hookimpl(tryfirst=True)(lambda self: [])}, "tryfirst"),
        ({"llmbay_stream": hookimpl(trylast=True)(lambda self: [])}, "trylast"),
        ({"llmbay_lifespan": coroutine}, "never awaited"),
        ({"llmbay_stream": lambda self, request: []}, "named call"),
        ({"llmbay_routes": lambda self: []}, "to serve them"),
        ({name: hookimpl(specname="llmbay_reload")(lambda self: None) for name in "ab"}, "twice"),
    ],
)
def test_what_would_not_be_honoured_is_refused_at_load(make, hooks, words):
    with pytest.raises(PluginError, match=words):
        make(type("Odd", (), hooks)).status()


async def in_a_task_group():
    async def send():
        raise RuntimeError(f"bad header {KEY}")

    async with asyncio.TaskGroup() as group:
        group.create_task(send())


def noted():
    error = ValueError("bad")
    error.add_note(KEY)
    return error


def caused_by(cause):
    error = LLMError("It failed.", "bad_response")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "failure",
    [
        in_a_task_group,
        lambda: ExceptionGroup("outer", [ExceptionGroup("inner", [KeyError(KEY)])]),
        lambda: ExceptionGroup(KEY, [ValueError()]),
        lambda: OSError(2, "No such file", KEY),
        lambda: caused_by(OSError(2, KEY)),
        lambda: caused_by(ExceptionGroup("group", [ValueError({"key": KEY})])),
        noted,
    ],
)
def test_a_key_shows_in_no_exception_of_a_backend(kernel, monkeypatch, failure):
    async def backend(call):
        raise await failure() if failure is in_a_task_group else failure()
        yield

    monkeypatch.setenv("K", KEY)
    kernel.register_adapter(backend, [Route("acme", RouteSettings(api_key_env="K"))])
    with pytest.raises((LLMError, ExceptionGroup, RuntimeError, ValueError)) as caught:
        kernel.complete("Hi", model="acme/m")
    assert KEY not in "".join([*traceback.format_exception(caught.value), repr(caught.value)])


def refuses():
    raise ConnectionError(f"the vault would not give {KEY}")


async def refuses_later():
    refuses()


@pytest.mark.parametrize("answer", [refuses, refuses_later, lambda: 7])
def test_a_key_sources_own_failure_is_an_llm_error_without_its_words(model, answer):
    class Vault:
        def llmbay_credential(self):
            return answer()

    with Kernel({"scripted": {"api_key_env": "K"}}, [model, Vault]) as kernel:
        with pytest.raises(LLMError, match="source 'Vault' failed") as caught:
            kernel.complete("Hi", model="scripted/m")
        assert (caught.value.code, model.requests) == ("missing_credential", [])
    assert KEY not in "".join(traceback.format_exception(caught.value))


@pytest.fixture
def time_limit():
    """Calling it raises TimeoutError from a signal handler, the first time only."""

    errors = [TimeoutError()]

    def handler(*_):
        if errors:
            raise errors.pop()

    usual = signal.signal(signal.SIGINT, handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, usual)


@pytest.mark.parametrize("hook", ["lifespan", "aliases", "middleware", "record"])
def test_a_time_limit_that_strikes_a_plugin_is_not_its_failure(hook, time_limit):
    plugin = type("Struck", (), {f"llmbay_{hook}": lambda self: time_limit()})
    kernel = Kernel(plugins=[plugin], discover=False)
    with pytest.raises(TimeoutError):
        kernel.status()
    with kernel:
        assert (kernel.status().plugins, kernel.status().failed_plugins) == (["Struck"], {})
