"""What a call costs as a pool grows to 500 endpoints, and the tenants to 10,000.

The model is a stand-in that answers at once, so what is measured is llmbay.
"""

import asyncio
import logging
import random
import tempfile
import time

from llmbay import Finish, Kernel, LLMError, Route, RouteSettings, Section, TextDelta, Usage

CALLS = 2000
AT_ONCE = 100
PRICED = {"models": {"m": {"price": {"input": 1, "output": 2}}}}


class Instant:
    """It fails at the endpoints whose URL says that they are down."""

    def llmbay_settings(self):
        return Section("instant", RouteSettings)

    def llmbay_routes(self, settings):
        return [Route("instant", settings)]

    async def llmbay_stream(self, call):
        await asyncio.sleep(0)
        if "down" in (call.route.base_url or ""):
            raise LLMError("It is down.", code="server", retry_after=200)
        yield TextDelta("Lima")
        yield Finish(usage=Usage(45, 40))


def in_turn(kernel, tenants):
    for tenant in tenants:
        kernel.complete("Capital of Peru?", tenant=tenant)


def at_once(kernel, tenants):
    async def work(waiting):
        for tenant in waiting:
            await kernel.aio.complete("Capital of Peru?", tenant=tenant)

    async def run():
        waiting = iter(tenants)
        await asyncio.gather(*(work(waiting) for _ in range(AT_ONCE)))

    asyncio.run(run())


def timed(name, work, *arguments, each=None):
    began = time.process_time()
    result = work(*arguments)
    seconds = time.process_time() - began
    figure = f"{seconds / each * 1e6:.0f} us CPU each" if each else f"{seconds * 1e3:.0f} ms CPU"
    print(f"{name}  {figure}", flush=True)
    return result


def started(settings, home):
    kernel = Kernel({"model": "instant/m", **settings}, [Instant], home=home)
    kernel.complete("Warm up")
    return kernel


def measure(name, settings, tenants=(None,) * CALLS):
    with (
        tempfile.TemporaryDirectory() as home,
        timed(f"{name}_start", started, settings, home) as kernel,
    ):
        at_once(kernel, tenants)
        timed(f"{name}_sync", in_turn, kernel, tenants, each=len(tenants))
        timed(f"{name}_async", at_once, kernel, tenants, each=len(tenants))
        timed(f"{name}_status", kernel.status)
        edit = {"instant": {"temperature": 0.5}}
        timed(f"{name}_edit", kernel.host.source("benchmark", 1).publish, edit)


def pools():
    for size in (5, 50, 500):
        well = [
            {"base_url": f"http://127.0.0.1:{1000 + n}", "weight": 1 + n % 3} for n in range(size)
        ]
        down = [{"base_url": f"{each['base_url']}/down"} for each in well[: size // 10 + 1]]
        retry = {"max_retries": size}
        measure(f"pool_of_{size}", {"instant": {"endpoints": well}})
        mixed = {"endpoints": down + well[len(down) :], "retry": retry}
        measure(f"pool_of_{size}_a_tenth_down", {"instant": mixed})
        limited = {"endpoints": well, "limits": {"concurrency": AT_ONCE}}
        measure(f"pool_of_{size}_limited", {"instant": limited})


def tenants():
    for count in (1000, 10_000):
        names = [f"tenant-{number}" for number in range(count)]
        callers = random.choices(names, k=CALLS)
        allowed = {"concurrency": 4, "requests_per_minute": 600, "tokens_per_minute": 100_000}
        limits = {"limits": {"tenants": {name: dict(allowed) for name in names}}}
        caps = {"usage": {"caps": {name: {"per_day": 5, "per_month": 100} for name in names}}}
        measure(f"{count}_limited_tenants", limits, callers)
        measure(f"{count}_capped_tenants", {"instant": PRICED, **caps}, callers)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # Each endpoint that is down would be announced.
    measure("plain", {})
    pools()
    tenants()
