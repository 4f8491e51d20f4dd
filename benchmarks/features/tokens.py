"""Time counting, fitting and routing.

    python benchmarks/features/tokens.py [TOKENIZER ...]

The estimate is always timed. Name tokenizers to time those too; they may be downloaded.
"""

import asyncio
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from llmbay import Kernel, Message, ToolCall
from llmbay_llm_router import Router
from llmbay_testing import ScriptedModel
from llmbay_tokens import Fitting, Tokens, afit, count, count_text, fit

SOURCES = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
CODE = "".join(path.read_text("utf-8") for path in SOURCES)
MODEL = ScriptedModel().answers("Ok", usage=None)


def report(name, work, repeats=1):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    MODEL.requests.clear()
    print(f"{name}  {statistics.median(times) * 1000:.3f} ms", flush=True)


def agent_history(tokens, tokenizer):
    """Steps of about 500 tokens, each reading another piece of the standard library."""
    kernel, history = kernel_for(tokenizer, tokens), [Message.user("Review this code.")]
    while tokens > 0:
        call, start = ToolCall(f"call_{len(history)}", "read"), len(history) * 1000
        piece = CODE[start : start + 2000]
        history += [Message.assistant("Reading on.", call), Message.tool_result(call, piece)]
        tokens -= count_text(kernel, piece).tokens
    return history


def kernel_for(tokenizer, window, plugins=(Tokens, Router)):
    settings = {"model": "scripted/m", "scripted": {}}
    if plugins:
        settings["scripted"] = {"models": {"m": {"context_window": window, "tokenizer": tokenizer}}}
        settings["router"] = {"tasks": {"any": {"models": ["scripted/m", "scripted/n"]}}}
    kernel = Kernel(settings, [MODEL, *plugins], discover=False)
    kernel.status()
    return kernel


def time_fitting(tokenizer, tokens):
    history, kernel = agent_history(tokens, tokenizer), kernel_for(tokenizer, tokens * 2 // 5)
    count(kernel, "Load the vocabulary.")
    label = f"{tokens:,} tokens, {tokenizer}"

    def grown():
        history.append(Message.user(f"And now point {len(history)}."))
        return history

    report(f"first fit, {label}", lambda: fit(kernel, history))
    report(f"refit after one message, {label}", lambda: fit(kernel, grown()), 20)
    with asyncio.Runner() as runner:
        report(f"async refit, {label}", lambda: runner.run(afit(kernel.aio, grown())), 20)
    report(f"fitted call, {label}", lambda: kernel.complete(grown(), context=[Fitting()]), 20)
    count(kernel, history)
    report(f"recount after one message, {label}", lambda: count(kernel, grown()), 20)


def time_calls():
    bare, kernel = kernel_for(None, None, plugins=()), kernel_for("estimate", 100_000)
    report("call without the plugins", lambda: bare.complete("Hi"), 2000)
    report("plain call", lambda: kernel.complete("Hi"), 2000)
    report("routed call", lambda: kernel.complete("Hi", model="task/any"), 2000)
    report("fitted call", lambda: kernel.complete("Hi", context=[Fitting()]), 2000)


def time_command(size):
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-m", "llmbay", "tokens"]
        how = {"input": CODE[:size].encode(), "env": {"LLMBAY_HOME": home}, "check": True}
        report(
            f"llmbay tokens, {size:,} characters",
            lambda: subprocess.run(command, stdout=subprocess.DEVNULL, **how),
        )


if __name__ == "__main__":
    for name in ["estimate", *sys.argv[1:]]:
        time_fitting(name, 50_000)
        time_fitting(name, 500_000)
    time_calls()
    time_command(200_000)
    time_command(2_000_000)
