import contextlib
import itertools
import logging

import pytest

from llmbay import (
    Done,
    Finish,
    Kernel,
    LLMError,
    Middleware,
    PluginError,
    Request,
    Route,
    RouteSettings,
    Section,
    TextDelta,
    hookimpl,
)
from llmbay_settings_file import SettingsFile
from llmbay_testing import ScriptedModel


class Echo:
    def llmbay_settings(self):
        return Section("echo", RouteSettings)

    def llmbay_routes(self, settings):
        return [Route("echo", settings)]

    async def llmbay_stream(self, call):
        yield TextDelta(call.key.reveal() if call.key else call.request.messages[-1].text)
        yield Finish()


class Layer:
    def __init__(self, name, run=None, **placing):
        self.name = name
        self.middleware = Middleware(name, run or (lambda request, on: on(request)), **placing)

    def llmbay_middleware(self):
        return [self.middleware]


def test_three_hooks_make_a_backend(make):
    assert make(Echo).complete("Hello", model="echo/any/thing").text == "Hello"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a distribution as pip would, with one entry point for each module."""

    def install(**modules):
        info = tmp_path / "strangers-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: strangers\nVersion: 1\n")
        entries = [f"{name} = {name}:Plugin" for name in modules]
        (info / "entry_points.txt").write_text("\n".join(["[llmbay]", *entries]))
        for name, source in modules.items():
            (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    return install


def test_broken_plugins_are_reported_by_name_and_the_others_work(install, model, caplog):
    install(
        aborts="import a_missing_module",
        misspelt="class Plugin:\n def llmbay_strem(self, call): ...",
        bad_start="class Plugin:\n def llmbay_lifespan(self, host): 1 / 0",
        healthy="class Plugin: ...",
    )
    with Kernel(plugins=[model]) as kernel:
        assert kernel.complete("Hi", model="scripted/m").text
        status = kernel.reload()
    assert status.failed_plugins.keys() == {"aborts", "misspelt", "bad_start"}
    assert "llmbay_strem" in status.failed_plugins["misspelt"]
    assert "healthy" in status.plugins
    assert caplog.text.count("a_missing_module") == 1


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("unmade", "def __init__(self): 1 / 0"),
        ("mistyped", "def llmbay_lifspan(self): ..."),
        ("lacks_a_library", "import a_missing_module"),
        ("unparsed", "def ("),
    ],
)
def test_installed_middleware_that_cannot_load_stops_the_kernel(install, name, fault):
    install(**{name: f"class Plugin:\n def llmbay_middleware(self): ...\n {fault}"})
    with pytest.raises(PluginError, match=f"{name}.*must not go past"):
        Kernel().status()
    assert Kernel(disable=[name]).status().failed_plugins == {}


def test_a_guard_in_a_package_that_cannot_be_imported_stops_the_kernel(install, tmp_path):
    install(guard="")
    (package := tmp_path / "guard").mkdir()
    (package / "__init__.py").write_text("import a_missing_module\nfrom ._hooks import Plugin")
    (package / "_hooks.py").write_text("class Plugin:\n def llmbay_middleware(self): ...")
    with pytest.raises(PluginError, match=r"'guard' failed.*past its middleware.*a_missing_module"):
        Kernel().status()


@pytest.mark.parametrize("name", ["llm_retry", "retry", "llmbay-llm-retry"])
def test_an_installed_plugin_can_be_disabled(name):
    with Kernel(disable=[name]) as kernel:
        assert "retry" not in kernel.status().chain["call"]
        assert "llm_openai" in kernel.status().plugins


def test_two_plugins_claiming_one_route_are_both_named(make):
    class Rival(Echo):
        def llmbay_settings(self):
            return Section("rival", RouteSettings)

    with pytest.raises(PluginError, match=r"route 'echo'.*'Echo' and 'Rival'"):
        make(Rival, Echo).status()


def test_order_depends_on_declarations_and_names_alone():
    layers = [Layer("a", inside=["c", "absent"]), Layer("b"), Layer("c"), Layer("d", outside=["b"])]
    for plugins in itertools.permutations(layers):
        with Kernel(plugins=plugins, discover=False) as kernel:
            assert kernel.status().chain["call"] == ["c", "a", "d", "b"]


@pytest.mark.parametrize("other", [{"inside": ["a"]}, {"stage": "attempt"}])
def test_a_cycle_names_both(make, other):
    with pytest.raises(PluginError, match=r"a outside b|b outside a"):
        make(Layer("a", inside=["b"]), Layer("b", **other)).status()


def test_middleware_changes_requests_shares_context_and_adds_events(make, model):
    class Note(str):
        pass

    async def outer(request, call_next):
        yield request.context[Note]
        async for event in call_next(request.replace(model="scripted/other")):
            yield event

    async def inner(request, call_next):
        yield request.route.name
        async for event in call_next(request):
            yield event

    model.answers("Hi")
    kernel = make(Layer("outer", outer), Layer("inner", inner, stage="attempt"))
    *events, done = kernel.stream("Go", context=[Note("noted")])
    assert (events, done.reply.model) == (["noted", "scripted", TextDelta("Hi")], "scripted/other")


def test_a_printed_request_leaves_out_its_context():
    shown = repr(Request.build(Kernel().host, "Go", model="r/m", context=["private"]))
    assert "model='r/m'" in shown
    assert "private" not in shown


def test_every_generator_is_closed_even_if_middleware_forgets(make, model):
    kept, closed = [], []

    def careless(name):
        async def run(request, call_next):
            kept.append(call_next(request))
            try:
                async for event in kept[-1]:
                    yield event
            finally:
                closed.append(name)

        return Layer(name, run)

    model.answers("x", "y", hold_after=1)
    with make(careless("a"), careless("b")).stream("Go") as stream:
        next(stream)
    assert (sorted(closed), model.abandoned) == (["a", "b"], 1)


def test_middleware_that_swallows_the_ending_gives_no_reply(make):
    async def swallow(request, call_next):
        async for event in call_next(request):
            if not isinstance(event, Done):
                yield event

    with pytest.raises(LLMError, match="without passing Done"):
        make(Layer("swallow", swallow)).complete("Go")


def test_one_observer_that_raises_does_not_silence_the_rest(make, observer, caplog):
    class Angry:
        def llmbay_record(self, record):
            raise RuntimeError

    make(Angry, observer).status()
    assert observer.of("reload")
    assert [record.levelno for record in caplog.records] == [logging.ERROR]


def test_a_plugin_comes_and_goes_with_its_lifespan(kernel):
    log = []

    class Guest(ScriptedModel):
        @contextlib.contextmanager
        def llmbay_lifespan(self, host):
            log.append("in")
            yield
            log.append("out")

    handle = kernel.add_plugin(Guest("guest"))
    assert kernel.complete("Hi", model="guest/m").text
    with pytest.raises(PluginError, match="guest"):
        kernel.add_plugin(Guest("guest"))
    assert log == ["in", "in", "out"]
    handle.dispose()
    assert (log[3:], list(kernel.status().routes)) == (["out"], ["scripted"])


class Vault:
    async def llmbay_credential(self, name, origin):
        return f" vault {origin}\n" if name == "STORED" else None


class Override:
    @hookimpl(tryfirst=True)
    def llmbay_credential(self, name):
        return "override"


def test_keys_come_from_sources_in_a_stated_order(make, monkeypatch):
    def key(*sources):
        route = {"api_key_env": "STORED", "base_url": "HTTPS://Example.com:443/v1"}
        return make(Echo, *sources, echo=route).complete("Hi", model="echo/m").text

    monkeypatch.setenv("STORED", "")
    assert key(Vault) == "vault https://example.com"
    monkeypatch.setenv("STORED", "environment")
    assert (key(Vault), key(Vault, Override)) == ("environment", "override")
    assert key(SettingsFile, Override) == "override"


@pytest.mark.parametrize(
    ("value", "words"), [(" ", "Export STORED"), ("sk-one\ntwo", "line break")]
)
def test_a_missing_or_unusable_key_fails_the_request_unshown(make, monkeypatch, value, words):
    monkeypatch.setenv("STORED", value)
    kernel = make(Echo, echo={"api_key_env": "STORED"})
    assert "echo" in kernel.status().routes
    with pytest.raises(LLMError, match=words) as caught:
        kernel.complete("Hi", model="echo/m")
    assert (caught.value.code, "sk-one" in str(caught.value)) == ("missing_credential", False)


@pytest.mark.parametrize(
    ("name", "words"), [("scriptd/m", "mean 'scripted'"), ("m", "not route/model-id")]
)
def test_an_unknown_route_gets_advice(kernel, name, words):
    with pytest.raises(LLMError, match=words) as caught:
        kernel.complete("Hi", model=name)
    assert caught.value.code == "no_route"
