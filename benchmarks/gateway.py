"""CPU of `llmbay serve` for each request, with one worker, before a loopback server.

An agent's step is one of a run in which each request's history is a step longer than the last.
"""

import argparse
import asyncio
import contextlib
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import aiohttp
import msgspec
import psutil

from dialects import request_fields
from shapes import Job, agent_history, expected_pieces, tools

KEY = "sk-benchmark-gateway-key"
PATHS = {"chat": "chat/completions", "responses": "responses", "anthropic": "messages"}
PAIRS = [
    *((protocol, protocol) for protocol in PATHS),
    ("anthropic", "chat"),
    ("chat", "anthropic"),
    ("responses", "gemini"),
]


@contextlib.contextmanager
def running_gateway():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen(
            [sys.executable, Path(__file__).with_name("server.py")], **pipes
        ) as server,
        tempfile.TemporaryDirectory() as home,
    ):
        url = json.loads(server.stdout.readline())["http"]
        route = {"base_url": f"{url}/v1", "api_key_env": "BENCH_KEY"}
        settings = {name: {"routes": {f"to-{name}": route}} for name in ("anthropic", "gemini")}
        openai = {f"to-{api}": route | {"api": api} for api in ("chat", "responses")}
        Path(home, "settings.yaml").write_text(
            json.dumps(settings | {"openai": {"routes": openai}})
        )
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        given = {"LLMBAY_HOME": home, "LLMBAY_SERVE_KEY": KEY, "BENCH_KEY": "k"}
        command = [sys.executable, "-m", "llmbay_cli", "serve", "--port", str(port)]
        with psutil.Popen(command, env=os.environ | given | {"NO_PROXY": "127.0.0.1"}) as process:
            try:
                yield process, f"http://127.0.0.1:{port}"
            finally:
                process.terminate()


class Meter:
    def __init__(self, process, session):
        self.process, self.session = process, session

    async def wait_until_ready(self):
        while self.process.poll() is None:
            with contextlib.suppress(aiohttp.ClientConnectionError):
                async with self.session.get("/health"):
                    return
            await asyncio.sleep(0.1)
        sys.exit("The gateway did not start.")

    async def send(self, client, job):
        body = request_fields(client, job.messages, job.tools)
        body |= {"model": f"to-{job.protocol}/{job.model}", "stream": job.streamed}
        data = msgspec.json.encode(body)
        async with self.session.post(f"/v1/{PATHS[client]}", data=data) as response:
            text = await response.text()
        pieces = expected_pieces(job.kind, job.deltas)
        if '"error":{' in text.replace(" ", "") or not all(piece in text for piece in pieces):
            sys.exit(f"A wrong answer from {client} to {job.protocol}: {text[:300]}")

    async def cost(self, client, jobs, together=False):
        """Microseconds for each job but the first, which only warms the gateway up."""
        first, *timed = jobs
        await self.send(client, first)
        start = sum(self.process.cpu_times()[:2])
        if together:
            await asyncio.gather(*(self.send(client, job) for job in timed))
        else:
            for job in timed:
                await self.send(client, job)
        return (sum(self.process.cpu_times()[:2]) - start) / len(timed) * 1e6

    def megabytes(self):
        return self.process.memory_info().rss / 2**20


async def one_at_a_time(meter, scale):
    lengths = [round(steps * scale) for steps in (25, 250, 2500)]
    steps = " | ".join(f"Step {length:,}" for length in lengths)
    print(f"| Client, server: us | Whole | 20 deltas | 200 deltas | {steps} |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for client, protocol in PAIRS:
        runs = [[Job(protocol=protocol, streamed=False)] * 200]
        runs += [[Job(protocol=protocol, deltas=round(n * scale))] * 100 for n in (20, 200)]
        for length, count in zip(lengths, (40, 20, 5), strict=True):
            history, offered = agent_history(length + count), tools(30)
            ends = range(2 * length + 1, len(history) + 1, 2)
            runs.append([Job(protocol=protocol, messages=history[:n], tools=offered) for n in ends])
        costs = [f"{await meter.cost(client, jobs):,.0f}" for jobs in runs]
        print(f"| {client}, {protocol} | {' | '.join(costs)} |")


async def many_at_once(meter, scale):
    print("| Client, server | Streams at once | us for each | Most MB |\n|---|--:|--:|--:|")
    print(f"| | 0 | | {meter.megabytes():.0f} |")
    for count in (round(200 * scale), round(2000 * scale)):
        for client, protocol in (("chat", "chat"), ("anthropic", "chat")):
            jobs = [Job(protocol=protocol, gap_ms=100)] * (count + 1)
            work, most = asyncio.create_task(meter.cost(client, jobs, together=True)), 0
            while not (await asyncio.wait([work], timeout=0.1))[0]:
                most = max(most, meter.megabytes())
            print(f"| {client}, {protocol} | {count:,} | {work.result():,.0f} | {most:.0f} |")


async def measure(suite, scale):
    with running_gateway() as (process, url):
        unlimited = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(
            url, connector=unlimited, headers={"x-api-key": KEY}
        ) as session:
            meter = Meter(process, session)
            await meter.wait_until_ready()
            await suite(meter, scale)


def main():
    suites = {"requests": one_at_a_time, "streams": many_at_once}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the sizes")
    options = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 16_384), most_files))
    asyncio.run(measure(suites[options.suite], options.scale))


if __name__ == "__main__":
    main()
