"""What a journal promises in each store, beside other processes and a failing server."""

import asyncio
import contextlib
import json
import os
import socket
import sqlite3
import subprocess
import sys
import threading
import traceback

import pytest

from llmbay import Kernel, SettingsError, Tool
from llmbay_conversation import (
    ApprovalNeeded,
    AsyncConversation,
    Conversation,
    ConversationBusy,
    JournalError,
    ToolFinished,
    ToolStarted,
    conversation_names,
)


@pytest.fixture
def kernel(make_kernel, database_url):
    return make_kernel(conversation={"database_url": database_url})


def look():
    return "seen"


def test_objects_share_a_journal_and_names_keep_apart(kernel, model):
    model.answers(calls=[("look",)]).answers("nul \0 and 计划")
    guarded = Tool.from_function(look, needs_approval=True)
    chat = Conversation(kernel, "it's 100%?", tools=[guarded])
    with pytest.raises(ApprovalNeeded):
        chat.run("Go")
    desk = Conversation(kernel, chat.name)
    desk.approve(*desk.waiting)
    with chat.stream() as turn:
        for event in turn:
            if type(event) is ToolStarted:
                desk.select("scripted/c")
            elif type(event) is ToolFinished:
                desk.select("scripted/b")

    assert (turn.reply.model, desk.messages[-1].text) == ("scripted/b", "nul \0 and 计划")
    assert desk.journal() == chat.journal()
    assert chat.fork("copy").messages == chat.messages
    assert Conversation(kernel, "other").messages == []
    assert conversation_names(kernel) == ["copy", chat.name]


CONTENDER = """
import json, sys
from llmbay import Kernel
from llmbay_conversation import Conversation, ConversationBusy
from llmbay_testing import Answer, ScriptedModel

settings, me = json.loads(sys.argv[1])
model = ScriptedModel()
model.responds(lambda sent: Answer([f"{sent.messages[-1].text} {len(sent.messages)}"], usage=None))
kernel = Kernel(settings, [model])
kernel.status()
print("ready", flush=True)
input()
chat, taken = Conversation(kernel, "job"), 0
while taken < 15:
    chat.select("scripted/a")
    try:
        chat.run(f"{me}{taken}")
        taken += 1
    except ConversationBusy:
        pass
"""


@pytest.mark.postgres  # on both stores, because it takes long
def test_two_processes_take_whole_turns(kernel, database_url):
    settings = {"conversation": {"database_url": database_url}}
    with contextlib.ExitStack() as stack:
        both = []
        for name in "ab":
            command = [sys.executable, "-c", CONTENDER, json.dumps([settings, name])]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            both.append(stack.enter_context(process))
            stack.callback(process.kill)
        assert [process.stdout.readline() for process in both] == [b"ready\n"] * 2
        for process in both:
            os.write(process.stdin.fileno(), b"\n")
        assert [process.wait(60) for process in both] == [0, 0]

    texts = [message.text for message in Conversation(kernel, "job").messages]
    assert sorted(texts[::2]) == sorted(f"{me}{n}" for me in "ab" for n in range(15))
    assert texts[1::2] == [f"{text} {2 * n + 1}" for n, text in enumerate(texts[::2])]


async def test_a_write_that_must_wait_leaves_the_loop_free(kernel, model, database_url):
    if database_url:
        import psycopg

        def blocker():
            connection = psycopg.connect(database_url)
            connection.execute("LOCK llmbay_journal IN EXCLUSIVE MODE")
            return connection
    else:

        def blocker():
            path = kernel.host.home / "conversations" / "job.sqlite"
            connection = sqlite3.connect(path, check_same_thread=False)
            connection.execute("BEGIN IMMEDIATE")
            return connection

    await AsyncConversation(kernel.aio, "job").run("One")
    with contextlib.closing(blocker()) as connection:
        rescue = threading.Timer(10, connection.rollback)
        rescue.start()
        chat = AsyncConversation(kernel.aio, "job", model="scripted/b")
        turn = asyncio.create_task(chat.run("Two"))
        await asyncio.wait([turn], timeout=0.1)
        was_waiting = not turn.done() and len(model.requests) == 1
        rescue.cancel()
    assert (was_waiting, (await turn).model) == (True, "scripted/b")
    await chat.aundo()
    await chat.aselect("scripted/c")
    assert (len(chat.messages), chat.model) == (2, "scripted/c")


@pytest.mark.postgres
@pytest.mark.parametrize(
    ("moment", "told", "runs"),
    [("before the tool", "paid", 1), ("inside the tool", "The outcome is unknown", 1)],
)
def test_a_worker_whose_server_restarted_writes_and_starts_nothing(
    make_kernel, model, results, postgres, postgres_url, moment, told, runs
):
    paid = []

    def pay():
        paid.append(True)
        if moment == "inside the tool":
            postgres.restart()
        return "paid"

    def opened():
        kernel = make_kernel(conversation={"database_url": postgres_url})
        return Conversation(kernel, "job", tools=[pay])

    model.answers(calls=[("pay",)]).answers("Done.")
    first, second = opened(), opened()
    with first.stream("Pay") as turn:
        next(event for event in turn if type(event) is ToolStarted)
        if moment == "before the tool":
            postgres.restart()
            second.run()  # the lock went with the session
        with pytest.raises(JournalError, match="server is up"):
            next(turn)

    assert first.run().text == "Done."
    assert (len(paid), len(model.requests), results()[0][0][: len(told)]) == (runs, 2, told)
    assert [entry["kind"] for entry in second.journal()].count("tool_start") == 1


@pytest.mark.postgres
async def test_more_turns_run_at_once_than_the_server_has_sessions(
    make_kernel, model, postgres_url
):
    import psycopg

    kernel = make_kernel(conversation={"database_url": postgres_url})
    model.answers("Done.", hold_after=0)
    chats = [AsyncConversation(kernel.aio, f"job-{number}") for number in range(120)]
    turns = asyncio.gather(*(chat.run("Go") for chat in chats))
    await asyncio.to_thread(model.wait_for_requests, 120)
    with pytest.raises(ConversationBusy):
        await AsyncConversation(kernel.aio, "job-0").run("Me too")
    model.release()
    assert {reply.text for reply in await turns} == {"Done."}

    kernel.close()
    assert len(chats[0].messages) == 2
    with psycopg.connect(postgres_url.rpartition("/")[0] + "/postgres", autocommit=True) as admin:
        admin.execute(f"DROP DATABASE {postgres_url.rpartition('/')[2]}")  # refused while in use


async def test_a_database_that_is_down_is_reported_before_anything_is_sent(make_kernel, model):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unheard.getsockname()[1]}/app"
        kernel = make_kernel(conversation={"database_url": f"postgresql://me:hush@{place}"})
        with pytest.raises(JournalError, match=f"{place}.*refused.*server is up") as caught:
            await AsyncConversation(kernel.aio, "job").run("Go")
        with pytest.raises(JournalError, match=place):
            conversation_names(kernel)
    assert "hush" not in "".join(traceback.format_exception(caught.value)) + repr(kernel.status())
    assert (model.requests, list(kernel.host.home.glob("conversations/*"))) == ([], [])


@pytest.mark.parametrize("url", ["mysql://me:hush@127.0.0.1", "sqlite:///hush", ""])
def test_a_url_of_another_kind_is_refused(url):
    with pytest.raises(SettingsError, match="postgresql://") as caught:
        Conversation(Kernel({"conversation": {"database_url": url}}), "job")
    assert "hush" not in str(caught.value)


def test_damage_anywhere_is_a_journal_error_or_harmless(make_kernel, llmbay_home):
    kernel = make_kernel()
    chat = Conversation(kernel, "job")
    for number in range(6):
        chat.run(f"Message {number} " + "w" * 200)
    path = llmbay_home / "conversations" / "job.sqlite"
    whole, messages, noticed = path.read_bytes(), chat.messages, 0
    for at in range(16, len(whole), 397):
        for damaged in (whole[:at], whole[:at] + b"\xff" * 40 + whole[at + 40 :]):
            path.write_bytes(damaged)
            try:
                assert Conversation(kernel, "job").messages == messages
            except JournalError:
                noticed += 1
    assert noticed > 30
