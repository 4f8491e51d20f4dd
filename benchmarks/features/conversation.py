"""What a conversation adds to its requests, and how that grows with its length."""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time

from llmbay import Kernel, Message
from llmbay_conversation import AsyncConversation, Conversation, StepStarted
from llmbay_testing import Answer, ScriptedModel, ScriptedServer

TEXT = "A line of ordinary text, about as long as a short tool result. " * 3
SAMPLES = 30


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


def step_costs(kernel, server, front):
    """CPU on the calling thread, beside that of a plain call with the same history."""
    calls_until(server, 1000)
    marks, options = [], {"tools": [look], "max_steps": 2000, "model": "http/a"}

    def mark(event):
        if type(event) is StepStarted:
            marks.append((time.thread_time(), time.perf_counter()))

    async def drive():
        async for event in chat.stream("Go"):
            mark(event)

    if front == "sync":
        chat = Conversation(kernel, front, **options)
        for event in chat.stream("Go"):
            mark(event)
    else:
        chat = AsyncConversation(kernel.aio, front, **options)
        asyncio.run(drive())
    for step in (100, 1000):
        for clock, what in enumerate(["CPU", "wall"]):
            spans = [marks[i + 1][clock] - marks[i][clock] for i in range(step - SAMPLES, step)]
            show(f"step {step}, {front}, {what}", statistics.median(spans) * 1e3, "ms")
    return chat.messages


def plain_call_costs(kernel, messages):
    for step in (100, 1000):
        history, spans = messages[: 2 * step - 1], []
        for _ in range(SAMPLES):
            began = time.thread_time()
            kernel.complete(history, model="http/a", tools=[look])
            spans.append(time.thread_time() - began)
        show(
            f"plain call with the history of step {step}, CPU", statistics.median(spans) * 1e3, "ms"
        )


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
            step_costs(kernel, server, "async")
            plain_call_costs(kernel, step_costs(kernel, server, "sync"))
            for size in (1000, 10_000):
                resume_costs(kernel, model, size)


if __name__ == "__main__":
    main()
