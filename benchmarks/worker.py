"""Runs one suite through one client, and prints its CPU cost for each workload as JSON."""

import functools
import json
import os
import resource
import sys
import time

import clients
from shapes import Job, agent_history, expected_pieces, tools, with_image

cpu = time.process_time  # every thread of this process, and nothing of the server


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def core(driver, n):
    driver.cost(Job(deltas=n(20)), 1)
    yield "cold start, ms", cpu() * 1e3
    yield "memory, MB", peak_megabytes()
    (arrivals,) = driver.run(driver.prepare(Job(deltas=4, gap_ms=100)), 1, 1)
    if arrivals[-1][0] - arrivals[0][0] < 0.25:
        sys.exit("deltas were held back instead of being passed on as they arrived")
    yield "call, us", driver.cost(Job(deltas=n(20)), 150)
    step = Job(deltas=n(20), messages=agent_history(n(100)), tools=tools(30))
    yield "agent step, us", driver.cost(step, 20)
    yield "burst delta, us", driver.cost(Job(deltas=n(5000)), 2) / n(5000)
    yield "paced delta, us", driver.cost(Job(deltas=n(1000), gap_ms=1), 1) / n(1000)
    if driver.is_async:
        yield "300 at once, us", driver.cost(Job(deltas=n(50), gap_ms=20), 300, together=300)


def protocols(driver, n):
    for protocol in ("responses", "anthropic", "gemini"):
        job = functools.partial(Job, protocol=protocol)
        for size in (1, 10):
            deltas, steps = n(20 * size), n(40 * size)
            yield (
                f"{protocol} call, {deltas} deltas, us",
                driver.warm(job(deltas=deltas), 200 // size),
            )
            whole = job(deltas=deltas, streamed=False)
            yield f"{protocol} complete, {deltas} deltas, us", driver.warm(whole, 100)
            step = job(messages=agent_history(steps), tools=tools(30))
            yield f"{protocol} agent step {steps}, us", driver.warm(step, 50 // size)
            # Enough of them that each side pays for the garbage collections that it causes.
            runs = [f"{protocol[0]}{size}{letter}" for letter in "abcdefghij"]
            unseen = [job(messages=agent_history(steps, run), as_dicts=True) for run in runs]
            costs = [driver.cost(each, 1) for each in unseen]
            yield f"{protocol} unseen history of {steps}, us", sum(costs) / len(costs)
        yield f"{protocol} burst delta, us", driver.warm(job(deltas=n(3000)), 1) / n(3000)


def wide(driver, n):
    warm = driver.warm
    yield "TLS call, us", warm(Job(scheme="https"), 100)
    yield "TLS paced delta, us", warm(Job(deltas=n(500), gap_ms=1, scheme="https"), 1) / n(500)
    for size in (n(1), n(10)):
        whole = {"streamed": False}
        yield f"complete, {20 * size} deltas, us", warm(Job(deltas=20 * size, **whole), 50)
        yield f"output=, {10 * size} rows, us", warm(Job("json", 10 * size, **whole), 30)
        yield f"embed, {5 * size} texts, us", warm(Job("vectors", 5 * size, **whole), 30)
        history = Job(messages=agent_history(100 * size), tools=tools(30), as_dicts=True)
        yield f"{200 * size} messages as dicts, us", warm(history, 5)
        yield f"{13 * size} deep tools, us", warm(Job(tools=tools(13 * size, depth=6)), 10)
        yield f"{size / 10} MB tool argument, us", warm(Job("call", 5000 * size, tools=tools(1)), 1)
        image = Job(messages=with_image(2_000_000 * size), as_dicts=True)
        yield f"{2 * size} MB image, us", warm(image, 3)
    paced = Job(deltas=20, gap_ms=50)
    yield "complete, after 200 ms, us", warm(Job(deltas=200, gap_ms=1, streamed=False), 5)
    if not driver.is_async:
        yield "32 threads, us", warm(Job(), 640, together=32)
    elif driver.name != "sdk_async":  # its pool takes minutes
        yield "2,000 at once, us", warm(paced, 2000, together=2000)


class Driver:
    def __init__(self, name, urls):
        self.name, self.is_async = name, name.endswith("_async")
        if self.is_async:
            import asyncio

            self.loop = asyncio.new_event_loop()
        self._prepare = getattr(clients, name)(urls)

    def prepare(self, job):
        async def inside_the_loop():
            return self._prepare(job)

        return (
            self.loop.run_until_complete(inside_the_loop()) if self.is_async else self._prepare(job)
        )

    def run(self, call, calls, together):
        """Each call's texts, with the time at which each arrived."""
        if self.is_async:
            return self.loop.run_until_complete(self._run_async(call, calls, together))

        def one(_):
            return [(time.monotonic(), text) for text in call()]

        if together == 1:
            return list(map(one, range(calls)))
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(together) as pool:
            return list(pool.map(one, range(calls)))

    async def _run_async(self, call, calls, together):
        import asyncio

        async def one():
            return [(time.monotonic(), text) async for text in call()]

        if together == 1:
            return [await one() for _ in range(calls)]
        return await asyncio.gather(*(one() for _ in range(calls)))

    def warm(self, job, calls, together=1):
        """The cost once a first call has been made."""
        self.cost(job, 1)
        return self.cost(job, calls, together)

    def cost(self, job, calls, together=1):
        """Microseconds of CPU for each call."""
        call = self.prepare(job)
        start = cpu()
        replies = self.run(call, calls, together)
        spent = cpu() - start
        wanted = "".join(expected_pieces(job.kind, job.deltas))
        if any("".join(text for _, text in reply) != wanted for reply in replies):
            sys.exit(f"wrong text for {job.model}")
        return spent / calls * 1e6


if __name__ == "__main__":
    name, suite, urls, scale = sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), float(sys.argv[4])
    os.environ.update(NO_PROXY="127.0.0.1")
    if suite == "wide":
        os.environ.update(SSL_CERT_FILE=urls["authority"])
    driver = Driver(name, urls)
    figures = {"core": core, "protocols": protocols, "wide": wide}[suite](
        driver, lambda size: round(size * scale)
    )
    print(json.dumps(dict(figures)), flush=True)
    os._exit(0)  # some clients hold threads that would keep the process alive
