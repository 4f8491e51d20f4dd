import multiprocessing
import sqlite3
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from llmbay import (
    Done,
    Image,
    Kernel,
    LLMError,
    Message,
    ReasoningDelta,
    TextDelta,
    Tool,
    ToolCallDelta,
)
from llmbay_llm_cache import Cache, Cleared, Fresh, clear_cache
from llmbay_llm_limits import Limits
from llmbay_llm_retry import Retry
from llmbay_llm_router import Router
from llmbay_llm_structured import Structured
from llmbay_testing import Answer

URL = "http://127.0.0.1:1"  # a name only: the model is in process


class City(BaseModel):
    name: str


def weather(city: str, unit: str = "C"):
    """Today's weather."""


@pytest.fixture
def file(llmbay_home):
    return llmbay_home / "cache" / "replies.sqlite3"


@pytest.fixture
def make(scripted_model, observer):
    def make(*plugins, route=None, **cache):
        settings = {"model": "scripted/m", "scripted": route, "cache": cache or {"mode": "on"}}
        return Kernel(settings, [scripted_model, Cache, observer, *plugins], discover=False)

    return make


def stored_bytes(file):
    return b"".join(path.read_bytes() for path in file.parent.iterdir())


@pytest.mark.parametrize(
    ("section", "chain"),
    [(None, []), ({"mode": False}, []), ({"mode": True}, ["cache"]), ({"ttl": 5}, ["cache"])],
)
def test_the_cache_is_off_until_it_is_configured(section, chain):
    assert Kernel({"cache": section}, [Cache], discover=False).status().chain["attempt"] == chain


def test_a_repeated_request_is_answered_from_disk_and_marked(make, scripted_model):
    scripted_model.answers("Li", "ma", reasoning="Peru")
    with make() as kernel:
        first = kernel.complete("Capital?", temperature=0)
    with make() as kernel:
        again = kernel.complete("Capital?", temperature=0)
    assert not first.cached
    assert again == first.replace(cached=True, spent=())
    assert len(scripted_model.requests) == 1


def test_a_hit_streams_reasoning_text_and_checked_calls(make, scripted_model):
    scripted_model.answers("Let me", " look", reasoning="Hm", calls=[("weather", {"city": "Lima"})])
    kernel = make()
    first = kernel.complete("Weather?", tools=[weather])
    assert list(kernel.stream("Weather?", tools=[weather])) == [
        ReasoningDelta("Hm"),
        TextDelta("Let me look"),
        ToolCallDelta(0, '{"city": "Lima"}', "call_1_0", "weather"),
        Done(first.replace(cached=True, spent=())),
    ]


@pytest.mark.parametrize(
    "difference",
    [
        {"messages": "Hi "},
        {"messages": ["H", "i"]},
        {"messages": Message.user("Hi", Image.load(b"GIF89a"))},
        {"system": "Be brief."},
        {"model": "scripted/other"},
        {"temperature": 0},
        {"seed": 0},
        {"stop": "\n"},
        {"extra_body": {"top_k": 1}},
        {"extra_headers": {"x-tenant": "b"}},
        {"tools": [Tool("look", "Another description.")]},
        {"tools": [Tool("look", strict=True)]},
        {"tools": [Tool("look", parameters={"type": "object"})]},
        {"output": City},
    ],
    ids=str,
)
def test_any_difference_in_the_request_is_a_miss(make, scripted_model, difference):
    scripted_model.answers('{"name": "Lima"}')
    kernel = make(route={"models": {"m": {"schema": True}}})
    request = {"messages": "Hi", "tools": [Tool("look")]}
    kernel.complete(**request)
    assert not kernel.complete(**request | difference).cached
    assert kernel.complete(**request).cached


@pytest.mark.parametrize(
    ("edit", "hit"),
    [
        ({"base_url": "http://127.0.0.1:2"}, False),
        ({"base_url": URL + "/other"}, False),
        ({"max_tokens": 50}, False),
        ({"models": {"m": {"temperature": 1}}}, False),
        ({"models": {"other": {"temperature": 1}}}, True),
        ({"retry": {"max_retries": 1}, "limits": {"concurrency": 1}}, True),
    ],
    ids=str,
)
def test_only_settings_that_can_change_the_answer_cause_a_miss(make, change, edit, hit):
    kernel = make(Retry, Limits, route={"base_url": URL})
    kernel.complete("Hi")
    change(kernel, {"scripted": edit})
    assert kernel.complete("Hi").cached is hit


def test_a_providers_own_settings_count_but_not_timeouts_prices_or_other_routes(
    scripted_server, change, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "test-key")
    own = {"base_url": scripted_server.url + "/v1"}
    harmless = {
        "timeouts": {"connect": 3},
        "models": {"m": {"price": {"input": 1, "output": 2}}},
        "routes": {"another": own},
    }
    with Kernel({"model": "openai/m", "openai": own, "cache": {"mode": "on"}}) as kernel:
        kernel.complete("Hi")
        change(kernel, {"openai": harmless})
        assert kernel.complete("Hi").cached
        change(kernel, {"openai": {"api": "chat"}})
        assert not kernel.complete("Hi").cached


def test_each_key_has_its_own_answers(make, scripted_model, monkeypatch):
    scripted_model.answers("for one").answers("for the other")
    kernel, answers = make(route={"api_key_env": "TEST_KEY"}), []
    for key in ("one-key", "other-key", "one-key"):
        monkeypatch.setenv("TEST_KEY", key)
        answers.append(kernel.complete("Hi").text)
    assert answers == ["for one", "for the other", "for one"]


def test_an_answer_is_not_stored_if_the_key_changed_meanwhile(make, scripted_model, monkeypatch):
    def rotate(request):
        monkeypatch.setenv("TEST_KEY", "other-key")
        return Answer(["whose?"])

    scripted_model.responds(rotate)
    kernel = make(route={"api_key_env": "TEST_KEY"})
    for _ in range(2):
        monkeypatch.setenv("TEST_KEY", "one-key")
        assert not kernel.complete("Hi").cached


def test_a_stream_during_which_the_route_moves_is_not_repeated(make, scripted_model, change):
    scripted_model.answers("Li", "ma", hold_after=1)
    kernel = make(route={"base_url": URL})
    with kernel.stream("Capital?") as stream:
        pieces = stream.text()
        assert next(pieces) == "Li"
        change(kernel, {"scripted": {"base_url": "http://127.0.0.1:2"}})
        scripted_model.release()
        assert list(pieces) == ["ma"]
    assert not kernel.complete("Capital?").cached


def test_the_file_is_owner_only_and_holds_no_key_prompt_or_parameter(make, file, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "secret-key")
    with make(route={"api_key_env": "TEST_KEY"}) as kernel:
        extras = {"extra_headers": {"x-a": "secret-header"}, "extra_body": {"a": "secret-body"}}
        kernel.complete("secret-prompt", **extras)
        assert b"A scripted answer." in stored_bytes(file)
        assert b"secret" not in stored_bytes(file)
        assert {stat.S_IMODE(path.stat().st_mode) for path in file.parent.iterdir()} == {0o600}


@pytest.mark.parametrize(
    "answer",
    [
        Answer(["Li", "ma"], cut_after=1),
        Answer(["Li"], finish="length"),
        Answer(["No."], finish="refusal"),
        Answer(calls=[("weather", {"town": "Lima"})]),
    ],
)
def test_what_is_not_whole_and_checked_is_not_stored(make, scripted_model, answer):
    scripted_model.plays(answer).answers("Lima")
    kernel = make(Retry)
    assert "Lima" in [kernel.complete("Capital?", tools=[weather]).text for _ in range(2)]
    assert len(scripted_model.requests) == 2


def test_a_stream_that_was_left_early_is_not_stored(make, scripted_model):
    scripted_model.answers("Li", "ma", hold_after=1).answers("Lima")
    kernel = make()
    with kernel.stream("Capital?") as stream:
        next(stream)
    assert not kernel.complete("Capital?").cached


def test_output_is_checked_again_and_a_stricter_validator_means_a_miss(make, scripted_model):
    def not_lima(name):
        assert name != "Lima"
        return name

    scripted_model.answers('"Lima"').answers('"Cusco"')
    kernel = make()
    kernel.complete("City?", output=str)
    again = kernel.complete("City?", output=str)
    assert (again.output, again.cached) == ("Lima", True)
    stricter = Annotated[str, AfterValidator(not_lima)]
    assert kernel.complete("City?", output=stricter).output == "Cusco"


def test_a_repaired_output_answers_the_request_that_was_made(make, scripted_model):
    scripted_model.answers("Lima").answers("Lima!").answers('{"name": "Lima"}')
    kernel = make(Structured)
    assert not kernel.complete("City?", output=City).cached
    again = kernel.complete("City?", output=City)
    assert (again.output, again.cached, len(scripted_model.requests)) == (
        City(name="Lima"),
        True,
        3,
    )


def test_a_fallbacks_output_does_not_answer_for_the_model_that_failed(make, scripted_model, change):
    scripted_model.answers("Lima").fails("server").answers('{"name": "Lima"}')
    kernel = make(Router, Structured, route={"models": {name: {"schema": True} for name in "ab"}})
    change(kernel, {"router": {"tasks": {"t": {"models": ["scripted/a", "scripted/b"]}}}})
    assert kernel.complete("City?", model="task/t", output=City).model == "scripted/b"
    assert not kernel.complete("City?", model="scripted/a", output=City).cached


def test_fresh_asks_again_and_replaces_the_answer(make, scripted_model):
    scripted_model.answers("old").answers("new")
    kernel = make()
    kernel.complete("Hi")
    assert not kernel.complete("Hi", context=[Fresh()]).cached
    assert kernel.complete("Hi").text == "new"


def test_a_hit_uses_none_of_the_routes_limits(make):
    kernel = make(Limits, route={"limits": {"requests_per_minute": 0.01}})
    assert [kernel.complete("Hi").cached for _ in range(3)] == [False, True, True]


def test_a_shortened_life_applies_to_what_is_stored_and_expired_replies_are_removed(
    make, change, file
):
    kernel = make()
    kernel.complete("a")
    kernel.complete("b")
    time.sleep(0.02)
    change(kernel, {"cache": {"ttl": 0.01}})
    assert not kernel.complete("a").cached
    with closing(sqlite3.connect(file)) as connection:
        assert connection.execute("SELECT count(*) FROM replies").fetchone() == (1,)


def test_the_oldest_replies_make_room_and_a_huge_one_evicts_nothing(make, scripted_model, file):
    scripted_model.responds(lambda r: Answer(["x" * int(r.messages[0].text)]))
    with make(max_megabytes=0.25) as kernel:
        for size in (*range(10_000, 10_060), 300_000):
            kernel.complete(str(size))
        assert kernel.complete("10059").cached
        assert not kernel.complete("10000").cached
    assert len(stored_bytes(file)) <= 2**18


def test_threads_and_forked_processes_share_one_file_after_the_parent_closes_it(make, observer):
    def ask(kernel, name):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(kernel.complete, [f"{name} {number}" for number in range(20)]))

    def child(kernel, name):
        assert kernel.complete("parent 0").cached
        kernel.complete(name)
        opened.wait(10)
        closed.wait(10)
        ask(kernel, name)

    fork = multiprocessing.get_context("fork")
    opened, closed = fork.Barrier(3), fork.Event()
    with make() as kernel:
        ask(kernel, "parent")
        children = [fork.Process(target=child, args=(kernel, name)) for name in "ab"]
        for process in children:
            process.start()
        opened.wait(10)
    closed.set()
    for process in children:
        process.join()
    assert [process.exitcode for process in children] == [0, 0]
    kernel = make()
    assert all(kernel.complete(f"{name} {n}").cached for name in "ab" for n in range(20))
    assert not observer.of("cache_failed")


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        ("PRAGMA user_version = 2", "format 2, which takes a newer llmbay"),
        ("PRAGMA application_id = 0", "another program's database"),
        (None, "not a database"),
    ],
)
def test_a_file_that_is_not_ours_is_reported_and_left_alone(make, file, observer, spoil, complaint):
    with make() as kernel:
        kernel.complete("Hi")
    if spoil:
        with closing(sqlite3.connect(file)) as connection:
            connection.execute(spoil)
    else:
        file.write_text("Someone's notes. " * 20)
    before = file.read_bytes()
    with make() as kernel:
        assert [kernel.complete("Hi").cached for _ in range(2)] == [False, False]
    (warning,) = observer.of("cache_failed")
    assert complaint in warning.message
    with make(mode="record") as kernel, pytest.raises(LLMError, match=complaint):
        kernel.complete("Hi")
    assert file.read_bytes() == before


def test_a_recorded_run_replays_with_no_key_however_old(
    make, scripted_model, monkeypatch, tmp_path
):
    scripted_model.answers("Lima").answers('{"name": "Lima"}').answers("Li", finish="length")
    path, route = tmp_path / "run #1?.sqlite3", {"api_key_env": "TEST_KEY"}

    def run(mode):
        with make(Structured, route=route, mode=mode, path=path, ttl=1e-6) as kernel:
            repaired, cut = kernel.complete("City?", output=City), kernel.complete("More?")
        return repaired.output, len(repaired.failed_attempts), cut.text, cut.finish_reason

    monkeypatch.setenv("TEST_KEY", "secret-key")
    recorded = run("record")
    monkeypatch.delenv("TEST_KEY")
    assert run("replay") == recorded == (City(name="Lima"), 1, "Li", "length")
    assert len(scripted_model.requests) == 3
    assert list(tmp_path.iterdir()) == [path]


def test_a_run_that_overflowed_the_servers_window_replays(make, scripted_model):
    scripted_model.fails("context_overflow").answers("Lima")

    def run(mode):
        with make(mode=mode) as kernel:
            with pytest.raises(LLMError) as caught:
                kernel.complete("A long question")
            return caught.value.code, str(caught.value), kernel.complete("A short one").text

    assert run("record") == run("replay")
    assert len(scripted_model.requests) == 2
    # A refusal is free, so a new recording asks again: the window may have grown.
    assert make(mode="record").complete("A long question").text == "Lima"
    assert make(mode="replay").complete("A long question").text == "Lima"


def test_replay_fails_on_a_miss_and_sends_nothing(make, scripted_model, file):
    with pytest.raises(LLMError, match="mode: record"):
        make(mode="replay").complete("Hi")
    assert not file.exists()
    make().complete("Hi")
    kernel = make(Retry, mode="replay")
    assert kernel.complete("Hi", context=[Fresh()]).cached
    with pytest.raises(LLMError, match="has no reply to this request for scripted/m"):
        kernel.complete("Something else")
    assert len(scripted_model.requests) == 1


def test_the_clear_command_reaches_a_running_program(make):
    kernel = make()
    kernel.complete("Hi")
    command = [sys.executable, "-m", "llmbay", "cache", "clear"]
    assert subprocess.check_output(command, text=True) == "Replies removed: 1\n"
    assert not kernel.complete("Hi").cached


def test_clearing_spares_whatever_a_replay_needs(make):
    make(mode="record").complete("recorded")
    make().complete("cached")
    replaying = make(mode="replay")
    with pytest.raises(LLMError, match="left alone"):
        clear_cache(replaying)
    assert clear_cache(make()) == Cleared(removed=1, recordings_kept=1)
    assert replaying.complete("recorded").cached
