"""What a conversation adds to its requests, and how that grows with its length."""

import asyncio
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time

from llmbay import Kernel, Message
from llmbay_conversation import AsyncConversation, Conversation, StepStarted
from llmbay_testing import Answer, ScriptedModel, ScriptedServer

TEXT = "A line of ordinary text, about as long as a short tool result. " * 3
SAMPLES = 20


def look(path: str) -> str:
    """Read a file."""
    return TEXT


def show(name, value, unit):
    print(f"{name:<52} {value:9.2f} {unit}", flush=True)


def calls_until(script, steps, width=1):
    """Have the model make `width` calls in each of `steps` steps, and then answer."""
    left = iter(range(steps))

    def decide(request):
        script.requests.clear()  # a thousand long requests would be most of the memory
        if next(left, None) is None:
            return Answer(["Done."], usage=None)
        calls = [("look", {"path": "a.txt"}, os.urandom(12).hex()) for _ in range(width)]
        return Answer(calls=calls, usage=None)

    script.responds(decide)


def step_costs(kernel, server, model, step):
    """Steps around that number, beside a plain call with the same history."""
    name, options = f"steps-{step}", {"tools": [look], "max_steps": 2000}
    calls_until(model, step - 2 * SAMPLES)
    Conversation(kernel, name, model="scripted/a", fit=False, **options).run("Go")
    options["model"] = "http/a"

    async def drive(chat):
        return [now() async for event in chat.stream("Go") if type(event) is StepStarted]

    for front in ("sync", "sync without fitting", "async"):
        calls_until(server, SAMPLES)
        if front == "async":
            marks = asyncio.run(drive(AsyncConversation(kernel.aio, name, **options)))
        else:
            chat = Conversation(kernel, name, fit=front == "sync", **options)
            marks = [now() for event in chat.stream("Go") if type(event) is StepStarted]
        show_median(f"step {step}, {front}", marks)

    history, marks = [*chat.messages, Message.user("Go")], []
    for _ in range(SAMPLES):
        kernel.complete(history, model="http/a", tools=[look])
        marks.append(now())
    show_median(f"plain call with the history of step {step}", marks)


def now():
    """The CPU of the caller and of the kernel's loop, without the server's threads; the time."""
    ours = [t for t in threading.enumerate() if t.name in ("MainThread", "llmbay-loop")]
    cpu = sum(time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) for thread in ours)
    return cpu, time.perf_counter()


def show_median(name, marks):
    for clock, what in enumerate(["CPU", "wall"]):
        spans = [after[clock] - before[clock] for before, after in itertools.pairwise(marks)]
        show(f"{name}, {what}", statistics.median(spans) * 1e3, "ms")


def resume_costs(kernel, model, size):
    """The journal is written by real turns: a prompt, 14 steps of 6 calls and an answer in each."""
    name = f"long-{size}"
    chat = Conversation(kernel, name, tools=[look], model="scripted/a", fit=False)
    for _ in range(size // 100):
        calls_until(model, 14, width=6)
        chat.run(Message.user(TEXT))
    began = time.perf_counter()
    assert len(Conversation(kernel, name).messages) == size
    show(f"resume {size} messages", (time.perf_counter() - began) * 1e3, "ms")
    for command in ("log", "chat"):
        began = time.perf_counter()
        run = [sys.executable, "-m", "llmbay", command, name]
        subprocess.run(run, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
        show(f"llmbay {command}, {size} messages", (time.perf_counter() - began) * 1e3, "ms")


def main():
    with tempfile.TemporaryDirectory() as home, ScriptedServer() as server:
        os.environ["LLMBAY_HOME"] = home
        model = ScriptedModel()
        route = {"base_url": server.url + "/v1", "models": {"a": {"context_window": 1_000_000}}}
        with Kernel({"openai": {"routes": {"http": route}}}, [model]) as kernel:
            for step in (100, 1000):
                step_costs(kernel, server, model, step)
            for size in (1000, 10_000):
                resume_costs(kernel, model, size)


if __name__ == "__main__":
    main()
