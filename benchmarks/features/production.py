"""What the cache, limits and telemetry add to a call, and how much of a limit is reached."""

import asyncio
import tempfile
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from llmbay import Kernel, Message, Usage
from llmbay_llm_cache import Cache
from llmbay_llm_limits import Limits
from llmbay_llm_openai import OpenAI
from llmbay_llm_retry import Retry
from llmbay_llm_telemetry import Telemetry
from llmbay_testing import Answer, Failure, ScriptedModel, ScriptedServer

ROOMY = {"concurrency": 20, "requests_per_minute": 1e9, "tokens_per_minute": 1e12}
FEATURES = {
    "bare": {},
    "limits": {"scripted": {"limits": ROOMY}},
    "telemetry": {"telemetry": {"enabled": True}},
}


def show(name, value, unit):
    print(f"{name}  {value:.1f} {unit}", flush=True)


def scripted_kernel(home, settings, deltas=1):
    model = ScriptedModel().answers(*["word "] * deltas)
    telemetry = Telemetry(TracerProvider(), MeterProvider([InMemoryMetricReader()]))
    plugins = [model, Cache, Limits, telemetry]
    return Kernel({"model": "scripted/m", **settings}, plugins, discover=False, home=home)


def in_turn(kernel, prompts):
    for prompt in prompts:
        kernel.complete(prompt)


def in_turn_async(kernel, prompts):
    async def run():
        for prompt in prompts:
            await kernel.aio.complete(prompt)

    asyncio.run(run())


def in_tasks(kernel, prompts):
    async def run():
        await asyncio.gather(*map(kernel.aio.complete, prompts))

    asyncio.run(run())


def in_threads(kernel, prompts):
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(kernel.complete, prompts))


def cpu_each(run, kernel, prompts):
    kernel.complete("Warm up")
    began = time.process_time()
    run(kernel, prompts)
    return (time.process_time() - began) / len(prompts) * 1e6


def overhead(home):
    for name, settings in FEATURES.items():
        for style, run in (("sync", in_turn), ("async", in_turn_async)):
            with scripted_kernel(home, settings) as kernel:
                show(f"{name}_call_{style}", cpu_each(run, kernel, ["Hi"] * 2000), "us CPU")
        with scripted_kernel(home, settings, deltas=1000) as kernel:
            show(f"{name}_delta", cpu_each(in_turn_async, kernel, ["Hi"] * 50) / 1000, "us CPU")
    for count in (2000, 20_000):
        with scripted_kernel(home, {"scripted": {"limits": {"requests_per_minute": 1e6}}}) as k:
            show(f"limits_queue_of_{count}", cpu_each(in_tasks, k, ["Hi"] * count), "us CPU")


def cache(home):
    for count in (500, 5000):
        prompts = [f"Prompt {number} of {count}" for number in range(count)]
        with scripted_kernel(home, {"cache": {"mode": "on"}}, deltas=20) as kernel:
            show(f"cache_miss_{count}_entries", cpu_each(in_turn, kernel, prompts), "us CPU")
            for style, run in (("sync", in_turn), ("async", in_turn_async)):
                show(f"cache_hit_{count}_entries_{style}", cpu_each(run, kernel, prompts), "us CPU")
    for count in (100, 1000):
        history = [Message.user(f"Turn {number}. " * 40) for number in range(count)]
        with scripted_kernel(home, {"cache": {"mode": "on"}}) as kernel:
            show(
                f"cache_hit_{count}_messages", cpu_each(in_turn, kernel, [history] * 200), "us CPU"
            )


def enforcing(per_second):
    accepted = deque(maxlen=per_second)

    def decide(request):
        if len(accepted) == per_second and request.time - accepted[0] < 1:
            return Failure(429, headers={"retry-after": "0.1"})
        accepted.append(request.time)
        return Answer(["ok"], usage=Usage(100, 400), gap=0.05)

    return decide


def share_of_rate(home):
    """1,000 prompts to a server that refuses more than 100 in any one second."""
    cases = [
        ("requests_async", in_tasks, {"requests_per_minute": 6000}),
        ("requests_threads", in_threads, {"requests_per_minute": 6000}),
        ("tokens_async", in_tasks, {"tokens_per_minute": 6000 * 500}),
    ]
    for name, run, limits in cases:
        with ScriptedServer().responds(enforcing(100)) as server:
            routes = {"r": {"base_url": server.url + "/v1", "limits": limits}}
            settings = {"model": "r/m", "openai": {"routes": routes}}
            with Kernel(settings, [OpenAI, Limits, Retry], discover=False, home=home) as kernel:
                run(kernel, ["Hi"] * 1000)
        times = [request.time for request in server.requests]
        show(f"share_of_{name}", 100 * 999 / (max(times) - min(times)) / 100, "%")
        show(f"refused_of_{name}", len(times) - 1000, "requests")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        overhead(folder)
        cache(folder)
        share_of_rate(folder)
