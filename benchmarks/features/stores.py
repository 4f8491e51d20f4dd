"""A conversation's steps and turns in each store, alone and many at once.

Give it the URL of a Postgres database that may be written to, or it times SQLite alone.
"""

import asyncio
import os
import sys
import tempfile
import time
from contextlib import contextmanager

from llmbay import Kernel, LLMError
from llmbay_conversation import AsyncConversation, Conversation
from llmbay_testing import Answer, ScriptedModel

STEPS, TURNS = 100, 50


def look() -> str:
    return "A line of ordinary text, about as long as a short tool result. " * 3


def answer(request):
    """A prompt that is a number asks for that many steps."""
    prompt = request.messages[0].text
    if prompt.isdigit() and len(request.messages) < 2 * int(prompt) - 1:
        return Answer(calls=[("look",)], usage=None)
    return Answer(["Done."], usage=None, gap=0.2 if prompt == "Slowly" else 0)


@contextmanager
def timed(name, count):
    cpu, wall = time.process_time(), time.perf_counter()
    yield
    cpu, wall = (time.process_time() - cpu) / count, (time.perf_counter() - wall) / count
    print(f"{name:<46} {cpu * 1e3:7.2f} ms CPU {wall * 1e3:7.2f} ms wall", flush=True)


def new_name():
    return f"benchmark-{os.urandom(6).hex()}"


async def at_once(kernel, count):
    turns = [AsyncConversation(kernel.aio, new_name()).run("Slowly") for _ in range(count)]
    outcomes = await asyncio.gather(*turns, return_exceptions=True)
    if failures := [each for each in outcomes if isinstance(each, LLMError)]:
        print(f"{len(failures)} of {count} failed: {failures[0]}")


def measure(store, kernel):
    Conversation(kernel, new_name(), tools=[look]).run("2")
    with timed(f"{store}, a step with a tool call", STEPS):
        Conversation(kernel, new_name(), tools=[look], max_steps=STEPS).run(str(STEPS))
    with timed(f"{store}, the same, async", STEPS):
        chat = AsyncConversation(kernel.aio, new_name(), tools=[look], max_steps=STEPS)
        asyncio.run(chat.run(str(STEPS)))
    name = new_name()
    with timed(f"{store}, open, one turn and totals", TURNS):  # as a web server's request does
        for _ in range(TURNS):
            chat = Conversation(kernel, name)
            chat.run("Hello")
            assert chat.totals.steps
    for count in (30, 300):
        with timed(f"{store}, a turn among {count} at once", count):
            asyncio.run(at_once(kernel, count))


def main():
    stores = {"SQLite": None} | ({"Postgres": sys.argv[1]} if sys.argv[1:] else {})
    with tempfile.TemporaryDirectory() as home:
        os.environ["LLMBAY_HOME"] = home
        for store, url in stores.items():
            settings = {"model": "scripted/a", "conversation": {"database_url": url}}
            with Kernel(settings, [ScriptedModel().responds(answer)]) as kernel:
                measure(store, kernel)


if __name__ == "__main__":
    main()
