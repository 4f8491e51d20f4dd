"""The four rules of keys, with a stranger's backend, settings source and key source."""

import itertools
import random
import time
from dataclasses import dataclass

import pytest

from llmbay import (
    Credential,
    Finish,
    Kernel,
    LLMError,
    Route,
    RouteSettings,
    Section,
    SettingsError,
    TextDelta,
)

VENDOR, A, B = "https://vendor", "https://a", "https://b"
IN_CODE = {"base_url": A, "api_key_env": "CODE_KEY", "extra_headers": {"x": "code"}}


class Stranger:
    """It has no guard of its own. An answer is the URL, the key and the header that were used."""

    def __init__(self):
        self.keys = {}

    def llmbay_settings(self):
        return Section("gw", RouteSettings)

    def llmbay_routes(self, settings):
        defaults = {"base_url": VENDOR, "api_key_env": "VENDOR_KEY"}
        unset = {name: defaults[name] for name in defaults.keys() - settings.model_fields_set}
        return [Route("gw", settings.model_copy(update=unset), default_url=VENDOR)]

    def llmbay_lifespan(self, host):
        self.host, self.source = host, host.source("stranger", 50)

    def llmbay_credential(self, name):
        return self.keys.get(name)

    async def llmbay_stream(self, call):
        header = call.route.params("m").extra_headers.get("x")
        yield TextDelta(f"{call.route.base_url} {call.key and call.key.reveal()} {header}")
        yield Finish("stop")

    def save(self, **route):
        self.source.publish({"gw": route})

    def store(self, name, key, origin=None):
        self.keys[name] = key and Credential(key, origins=origin)
        self.host.keys_changed()


class PeekingStranger(Stranger):
    """The kernel learns its keys with each change, and not only when a call needs one."""

    def llmbay_peek_credential(self, name):
        return self.keys.get(name)


def started(stranger, code=None):
    return Kernel({"model": "gw/m", "gw": code or {}}, [stranger], discover=False)


def sent(kernel):
    try:
        return kernel.complete("?").text
    except LLMError as error:
        return error.code


def failure(kernel):
    with pytest.raises(LLMError) as caught:
        kernel.complete("?")
    return caught.value


@pytest.fixture
def stranger():
    return PeekingStranger()


@pytest.fixture
def kernel(stranger):
    """At A, with the unbound key `old`."""
    with started(stranger) as kernel:
        stranger.save(base_url=A, api_key_env="KEY")
        stranger.store("KEY", "old")
        yield kernel


@pytest.mark.parametrize("elsewhere", [B, "http://a", "https://a:8443", "https://a.example"])
def test_a_bound_key_goes_to_its_origin_and_an_unbound_one_follows(kernel, stranger, elsewhere):
    stranger.store("KEY", "bound", "HTTPS://A:443/any/path")
    assert sent(kernel) == f"{A} bound None"
    stranger.save(base_url=elsewhere, api_key_env="KEY")
    assert sent(kernel) == "missing_credential"
    stranger.store("KEY", "unbound")
    assert sent(kernel) == f"{elsewhere} unbound None"


@pytest.mark.parametrize(
    "edit", [{}, {"gw": None}, {"gw": {"api_key_env": "KEY"}}, {"old_gw": {"base_url": A}}]
)
def test_a_route_goes_back_to_its_default_only_when_that_is_written(kernel, stranger, edit):
    stranger.source.publish(edit)
    assert sent(kernel) == f"{A} old None"
    assert "does not fall back" in kernel.status().refused["gw"]
    stranger.save(base_url=VENDOR, api_key_env="KEY")
    assert sent(kernel) == f"{VENDOR} old None"


@pytest.mark.parametrize("variable", ["OPENAI_BASE_URL", "OPENAI_API_BASE"])
def test_a_variable_is_a_default_url_that_a_written_one_does_not_fall_to(monkeypatch, variable):
    monkeypatch.setenv(variable, A)
    with Kernel() as kernel:
        assert kernel.status().routes["openai"].base_url == A
        source = kernel.host.source("stranger", 50)
        source.publish({"openai": {"base_url": B}})
        source.clear()
        assert kernel.status().routes["openai"].base_url == B


def test_a_layer_that_moves_a_route_inherits_neither_key_nor_headers(stranger):
    stranger.keys |= {"CODE_KEY": "mine", "VENDOR_KEY": "vendors"}
    with started(stranger, IN_CODE) as kernel:
        stranger.save(base_url=f"{A}/v2")
        assert sent(kernel) == f"{A}/v2 mine code"
        stranger.save(base_url=B)
        assert sent(kernel) == f"{A}/v2 mine code"
        assert "lost the name of its key" in kernel.status().refused["gw"]
        stranger.save(base_url=B, api_key_env=None)
        assert sent(kernel) == f"{B} None None"


@pytest.mark.parametrize("secret", [{"api_key_env": "KEY"}, {"extra_headers": {"x": "for-b"}}])
def test_a_layers_key_and_headers_do_not_fall_to_the_url_beneath_it(stranger, secret):
    stranger.keys |= {"CODE_KEY": "mine", "KEY": "for-b"}
    with started(stranger, IN_CODE) as kernel:
        stranger.save(**{"base_url": B, "api_key_env": "KEY"} | secret)
        stranger.save(**secret)
        assert sent(kernel).startswith(B)
        stranger.source.clear()
        assert sent(kernel) == f"{A} mine code"


def test_refused_settings_hold_back_a_new_key_but_not_a_removal(kernel, stranger):
    stranger.source.refuse("unreadable")
    stranger.store("KEY", "new")
    assert sent(kernel) == f"{A} old None"
    stranger.store("KEY", None)
    stranger.store("KEY", "new")
    assert sent(kernel) == "missing_credential"
    stranger.save(base_url=B, api_key_env="KEY")
    assert sent(kernel) == f"{B} new None"


def test_half_a_move_is_worth_waiting_for_until_90_s_after_it(kernel, stranger, monkeypatch):
    stranger.store("KEY", "new", B)
    error = failure(kernel)
    assert (error.retryable, 80 < error.retry_after <= 90) == (True, True)
    assert ["--keep-key" in text for text in (str(error), *kernel.status().warnings)] == [True] * 2
    clock = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 91)
    assert not failure(kernel).retryable


def test_a_route_that_never_worked_fails_at_once(stranger):
    stranger.keys["CODE_KEY"] = Credential("k", origins=B)
    with started(stranger, IN_CODE) as kernel:
        assert not failure(kernel).retryable


@pytest.mark.parametrize("key_first", [True, False])
def test_retry_sits_out_half_a_move_in_either_order(key_first):
    class Arriving(PeekingStranger):
        def llmbay_record(self, record):
            if record.kind == "retry":
                halves.pop()()

    stranger = Arriving()
    halves = [
        lambda: stranger.store("KEY", "new", B),
        lambda: stranger.save(base_url=B, api_key_env="KEY"),
    ][:: -1 if key_first else 1]
    with Kernel({"model": "gw/m"}, [stranger]) as kernel:
        stranger.save(base_url=A, api_key_env="KEY")
        stranger.store("KEY", "old", A)
        halves.pop()()
        assert sent(kernel) == f"{B} new None"


def test_the_variable_for_the_model_lies_over_every_source(stranger, monkeypatch):
    monkeypatch.setenv("LLMBAY_MODEL", "gw/chosen")
    with started(stranger) as kernel:
        stranger.source.publish({"model": "gw/other"})
        assert kernel.status().model == "gw/chosen"
    monkeypatch.setenv("LLMBAY_MODEL", "no-route")
    with pytest.raises(SettingsError, match="LLMBAY_MODEL"):
        started(stranger).status()


@dataclass(frozen=True)
class Pairing:
    """What the settings say of the route. None stands for a field that nobody wrote."""

    url: str | None = None
    name: str | None = None
    header: str | None = None

    @property
    def in_effect(self):
        return self.url or VENDOR, self.name or "VENDOR_KEY"


class Rules:
    """The four rules as the manual states them, for one route."""

    def __init__(self, code):
        self.code = self.live = code
        self.saved = Pairing()
        self.section_refused = self.unreadable = False
        self.keys = {}
        self.trusted = None
        """The unbound key that the route had when the settings were last good."""

    def save(self, url, name, valid):
        moves_code = url and self.code.url and url != self.code.url
        beneath = Pairing() if moves_code else self.code
        new = Pairing(url or beneath.url, name or beneath.name, beneath.header)
        falls_to_vendor = self.live.url not in (None, VENDOR) and not new.url
        falls_to_code = name and not url and self.saved.url not in (None, new.in_effect[0])
        drops_name = moves_code or (self.live.name and new.url not in (None, VENDOR))
        self.unreadable = False
        self.section_refused = bool(
            not valid or falls_to_vendor or falls_to_code or (drops_name and not new.name)
        )
        if not self.section_refused:
            self.trusted = self.trusted if new.in_effect == self.live.in_effect else None
            self.live, self.saved = new, Pairing(url, name)

    def look(self):
        """The key that may go out now, or None."""
        url, name = self.live.in_effect
        key, origin = self.keys.get(name, (None, None))
        if key is None or origin:
            self.trusted = None
            return key if origin == url else None
        if not (self.section_refused or self.unreadable):
            self.trusted = key
        return self.trusted

    def answer(self):
        key = self.look()
        return f"{self.live.in_effect[0]} {key} {self.live.header}" if key else "missing_credential"


@pytest.mark.parametrize("kind", [Stranger, PeekingStranger])
@pytest.mark.parametrize("code", [{}, IN_CODE], ids=["alone", "over code"])
def test_any_order_of_saves_slips_keys_and_calls_keeps_the_rules(kind, code):
    outcomes = set()
    for seed in range(6):
        choose, stranger, steps = random.Random(seed).choice, kind(), []
        rules = Rules(Pairing(A, "CODE_KEY", "code") if code else Pairing())
        fresh_keys = (f"key-{number}" for number in itertools.count())
        with started(stranger, code) as kernel:
            for _ in range(150):
                step = choose(["save"] * 3 + ["slip", "unreadable"] + ["key"] * 3 + ["call"] * 4)
                url, name = choose([None, A, B, VENDOR]), choose([None, "KEY", "KEY", "OTHER"])
                if step in ("save", "slip"):
                    fields = {"base_url": url, "api_key_env": name, "sede": step == "slip"}
                    stranger.save(**{field: value for field, value in fields.items() if value})
                    rules.save(url, name, valid=step == "save")
                elif step == "unreadable":
                    stranger.source.refuse("unreadable")
                    rules.unreadable = True
                elif step == "key":
                    name = name or rules.live.in_effect[1]
                    key, url = choose([None, *[next(fresh_keys)] * 4]), choose([None, None, url])
                    stranger.store(name, key, url)
                    rules.keys[name] = key, url
                steps.append((step, url, name))
                if step == "call":
                    answer = rules.answer()
                    assert sent(kernel) == answer, f"seed {seed}: {steps}"
                    outcomes.add(answer.split()[0])
                elif kind is PeekingStranger:
                    rules.look()
                refused = rules.section_refused or rules.unreadable
                assert bool(kernel.status().refused) == refused, f"seed {seed}: {steps}"
    assert outcomes == {A, B, VENDOR, "missing_credential"}
