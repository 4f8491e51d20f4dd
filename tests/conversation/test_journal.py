import contextlib
import os
import sqlite3

import pytest

from llmbay import Image, LLMError, Message
from llmbay_conversation import Conversation, ConversationBusy, JournalError, conversation_names


@pytest.fixture
def path(llmbay_home):
    return llmbay_home / "conversations" / "job.sqlite"


def look():
    return "seen"


def test_a_resumed_conversation_sends_what_the_first_would_have(kernel, model):
    model.answers("Hm", reasoning="Why?", calls=[("look",)]).answers("A cat.")
    first = Conversation(kernel, "job", tools=[look])
    reply = first.run(Message.user("What is it?", Image.load(b"\x89PNG...")))
    history = first.messages

    resumed = Conversation(kernel, "job", tools=[look])
    assert (resumed.run(), len(model.requests)) == (reply, 2)
    resumed.run("Sure?")
    assert list(model.requests[-1].messages[:-1]) == history
    assert first.messages == resumed.messages


@pytest.mark.parametrize("name", ["job", None])
def test_the_journal_tells_all_that_happened_but_no_header(kernel, model, name):
    model.fails("server").answers(calls=[("look",)]).answers("Done.")
    chat = Conversation(kernel, name, tools=[look], system="Hi", extra_headers={"x-a": "hush"})
    chat.run("Go", temperature=0.5)

    entries = chat.journal()
    assert [entry["kind"] for entry in entries] == [
        *("prompt", "system", "step", "retry", "reply"),
        *("tool_start", "tool_result", "step", "reply"),
    ]
    assert (entries[2]["model"], entries[2]["params"]) == ("scripted/a", {"temperature": 0.5})
    assert "hush" not in str(entries)
    assert conversation_names(kernel) == ([name] if name else [])


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions")
def test_only_the_owner_can_read_a_journal(kernel, path):
    with Conversation(kernel, "job").stream("Go") as turn:
        next(turn)
        modes = {file.suffix: file.stat().st_mode & 0o777 for file in path.parent.iterdir()}
    assert modes == dict.fromkeys([".sqlite", ".sqlite-wal", ".sqlite-shm", ".lock"], 0o600)
    assert path.parent.stat().st_mode & 0o777 == 0o700


def test_any_name_gets_a_file_of_its_own_inside_the_folder(kernel, path):
    names = ["../up", "a.b", "a.c", "Bob", "bob", "%42ob", "计划 2/3"]
    for name in names:
        Conversation(kernel, name).run(name)
    assert conversation_names(kernel) == sorted(names)
    assert len({file.name.lower() for file in path.parent.glob("*.sqlite")}) == len(names)
    assert [Conversation(kernel, name).messages[0].text for name in names] == names
    for name in ("", "x" * 300, "two\nlines"):
        with pytest.raises(LLMError, match="cannot name"):
            Conversation(kernel, name)


@pytest.mark.parametrize("name", ["job", None])
def test_one_turn_at_a_time(kernel, name):
    chat = Conversation(kernel, name)
    other = Conversation(kernel, name) if name else chat
    with chat.stream("One") as turn:
        next(turn)
        with pytest.raises(ConversationBusy):
            other.run("Two")
        list(turn)
    other.run("Three")
    assert [m.text for m in chat.messages if m.role == "user"] == ["One", "Three"]


def test_a_used_up_retry_budget_is_refilled_by_a_new_turn_and_not_by_reopening(make_kernel, model):
    kernel = make_kernel(retry={"max_retries": 2, "initial_delay": 0})
    model.fails("server")
    attempts = []
    for prompt in ("One", None, "Two"):
        with pytest.raises(LLMError, match="scripted failure"):
            Conversation(kernel, "job").run(prompt)
        attempts.append(len(model.requests))
    assert attempts == [3, 4, 7]


def test_each_step_has_its_own_retry_budget(make_kernel, model):
    kernel = make_kernel(retry={"max_retries": 1, "initial_delay": 0})
    model.fails("server").answers(calls=[("look",)]).fails("server").answers("Done.")
    assert Conversation(kernel, tools=[look]).run("Go").text == "Done."


def test_undo_takes_back_a_prompt_that_the_model_cannot_take(make_kernel, model):
    kernel = make_kernel(scripted={"models": {"a": {"images": False}}})
    chat = Conversation(kernel, "job")
    chat.run("One")
    with pytest.raises(LLMError, match="images"):
        chat.run(Message.user(Image.load(b"\x89PNG...")))
    chat.undo()

    assert not chat.unfinished
    Conversation(kernel, "job").run("Two")
    assert [m.text for m in model.requests[-1].messages] == ["One", "A scripted answer.", "Two"]
    assert [entry["kind"] for entry in chat.journal()].count("prompt") == 3


def test_a_newer_format_is_refused_and_left_alone(kernel, path):
    Conversation(kernel, "job").run("Go")
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    with pytest.raises(JournalError, match=r"format 2.*Upgrade"):
        Conversation(kernel, "job")
    assert path.read_bytes() == before


def test_a_damaged_or_deleted_journal_is_reported(kernel, path):
    chat = Conversation(kernel, "job")
    chat.run("Go")
    path.unlink()
    with pytest.raises(JournalError, match="deleted or replaced"):
        chat.run("Again")
    path.write_text("not a database, but a note that somebody saved here")
    with pytest.raises(JournalError, match=r"job\.sqlite"):
        Conversation(kernel, "job")


FORMAT_1 = """
{"kind":"select","model":"scripted/b","reasoning_effort":null}
{"kind":"prompt","turn":1,"messages":[{"role":"user","blocks":[{"type":"text","text":"Go"}]}]}
{"kind":"step","step":1,"model":"scripted/b","params":{},"reserved":0.0}
{"kind":"reply","step":1,"charges":[{"spent":{"model":"scripted/b","usage":null},\
"time":"2026-01-01T00:00:00Z","dollars":0.5}],\
"reply":{"model":"scripted/b","finish_reason":"tool_calls",\
"message":{"role":"assistant","blocks":[{"type":"tool_call","id":"c","name":"look"}]}}}
{"kind":"tool_start","step":1,"position":0,"name":"look","idempotency_key":"k"}
{"kind":"tool_result","step":1,"position":0,"name":"look",\
"result":{"type":"tool_result","call_id":"c","content":[{"type":"text","text":"stored"}]}}
"""


def test_format_1_stays_readable(kernel, model, results, path):
    path.parent.mkdir()
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA user_version = 1")
        database.execute("CREATE TABLE journal (id INTEGER PRIMARY KEY, time REAL, entry TEXT)")
        for entry in FORMAT_1.split():
            database.execute("INSERT INTO journal (time, entry) VALUES (0, ?)", [entry])
    chat = Conversation(kernel, "job", tools=[look])
    assert chat.totals.cost == 0.5
    assert chat.run().model == "scripted/b"
    assert results() == [("stored", False)]
