"""A real process is killed at each point of a turn, and this one resumes from its journal."""

import json
import subprocess
import sys
import time
from pathlib import Path
from subprocess import PIPE

import pytest

from llmbay import Kernel, LLMError
from llmbay_conversation import Conversation, ConversationBusy, idempotent

# It says "ready" and stops at the point named on its command line.
VICTIM = """
import json, os, sys, threading
from llmbay import Kernel, hookimpl
from llmbay_conversation import Conversation, idempotent

settings, point, is_idempotent = json.loads(sys.argv[1])

def reach(here):
    if here == point:
        print("ready", flush=True)
        threading.Event().wait()

class Observer:
    @hookimpl
    def llmbay_record(self, record):
        if record.kind == "retry" and record.data["number"] == 2 and point == "backoff":
            print("ready", flush=True)

def pay(idempotency_key: str):
    with open("payments", "a") as file:
        print(idempotency_key, file=file)
    if point == "beside a forked child" and not os.fork():
        os.close(1)
        sys.stdin.read()
        os._exit(0)
    reach("beside a forked child")
    reach("inside the tool")
    return "paid"

tools = [idempotent(pay) if is_idempotent else pay]
chat = Conversation(Kernel(settings, [Observer()]), "job", tools=tools)
for event in chat.stream("Pay the bill"):
    reach(type(event).__name__)
"""


def pay(idempotency_key: str):
    with open("payments", "a") as file:
        print(idempotency_key, file=file)
    return "paid"


@idempotent
def pay_safely(idempotency_key: str):
    return pay(idempotency_key)


pay_safely.__name__ = "pay"


def payments():
    return Path("payments").read_text().split()


def wait_until_free(chat):
    """A server takes a moment to notice that a client has died."""
    give_up = time.monotonic() + 10
    while True:
        try:
            chat.run("Probe", max_token=1)  # the option is checked once the lock is taken
        except ConversationBusy:
            assert time.monotonic() < give_up
        except LLMError:
            return


@pytest.fixture
def server(scripted_server):
    return scripted_server


@pytest.fixture
def settings(server, database_url):
    return {
        "conversation": {"database_url": database_url},
        "model": "r/a",
        "openai": {"routes": {"r": {"base_url": server.url + "/v1"}}},
        "retry": {"max_retries": 3, "initial_delay": 0},
    }


@pytest.fixture
def resume_after_kill(settings):
    with Kernel(settings) as kernel:

        def resume(point, tool=pay):
            chat = Conversation(kernel, "job", tools=[tool])
            command = [sys.executable, "-c", VICTIM, json.dumps([settings, point, tool is not pay])]
            with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as victim:
                try:
                    assert victim.stdout.readline() == "ready\n"
                    with pytest.raises(ConversationBusy, match="'job' is in use"):
                        chat.run("Me too")
                finally:
                    victim.kill()
                victim.wait()
                wait_until_free(chat)
            return Conversation(kernel, "job", tools=[tool])

        yield resume


def last_sent(server):
    return [message.get("content") for message in server.requests[-1].body["messages"]]


def test_killed_mid_stream(server, resume_after_kill):
    server.answers("Paying.", calls=[("pay",)], hold_after=2)
    server.answers("Paying.", calls=[("pay",)]).answers("Done.")
    chat = resume_after_kill("ToolCallDelta")
    assert chat.run().text == "Done."
    usage = chat.totals.usage  # The two replies report 11 each, and the lost one is estimated.
    assert (usage.input_tokens > 22, usage.output_tokens, usage.estimated) == (True, 14, True)
    assert last_sent(server) == ["Pay the bill", "Paying.", "paid"]
    assert len(payments()) == 1


def test_killed_in_backoff(server, resume_after_kill):
    server.fails(503).fails(503, headers={"retry-after": "1"}).fails(503)
    chat = resume_after_kill("backoff")
    with pytest.raises(LLMError, match="scripted failure"):
        chat.run()

    assert len(server.requests) == 4  # the first attempt and three retries, over both processes
    assert server.requests[2].time - server.requests[1].time > 0.99
    assert [e["retry"]["number"] for e in chat.journal() if e["kind"] == "retry"] == [1, 2, 3]
    assert last_sent(server) == ["Pay the bill"]


@pytest.mark.parametrize(
    ("point", "tool", "told", "runs"),
    [
        ("ToolStarted", pay, "paid", 1),
        ("inside the tool", pay, "The outcome is unknown", 1),
        ("inside the tool", pay_safely, "paid", 2),
        ("beside a forked child", pay, "The outcome is unknown", 1),
        ("ToolFinished", pay_safely, "paid", 1),
    ],
    ids=["before", "inside", "inside-idempotent", "forked", "after"],
)
def test_killed_around_a_tool(server, resume_after_kill, point, tool, told, runs):
    server.answers("Paying.", calls=[("pay",)]).answers("Done.")
    assert resume_after_kill(point, tool).run().text == "Done."

    *before, result = last_sent(server)
    assert (before, len(server.requests)) == (["Pay the bill", "Paying."], 2)
    assert told in result
    assert payments() == [payments()[0]] * runs
