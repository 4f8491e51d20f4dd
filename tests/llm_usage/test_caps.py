import asyncio
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from llmbay import AsyncKernel, Kernel, LLMError, Usage
from llmbay_conversation import Conversation
from llmbay_llm_usage import Cap, enable_ledger, totals
from llmbay_testing import Answer

# A token of output costs a dollar, and one of input a cent.
PRICED = {"models": {"m": {"price": {"input": 10**4, "output": 10**6}}}}
PROMPT = "word " * 80  # about a dollar


def settings(**usage):
    return {"model": "scripted/m", "scripted": PRICED, "usage": usage}


def refusal(kernel, prompt="Hi", tenant="acme", **options):
    with pytest.raises(LLMError, match="Nothing was sent") as caught:
        kernel.complete(prompt, tenant=tenant, **options)
    assert caught.value.code == "quota"
    return caught.value


@pytest.mark.parametrize(("period", "longest"), [("per_day", 86_400), ("per_month", 31 * 86_400)])
def test_a_cap_holds_across_restarts_for_its_tenant_alone(
    scripted_model, database_url, period, longest, monkeypatch
):
    capped = settings(database_url=database_url, default_cap={period: 10}, caps={"big": {}})
    with Kernel(capped, [scripted_model]) as kernel:
        for tenant in ["acme", "bolt"] * 2 + ["big", None] * 3:
            kernel.complete("Hi", tenant=tenant)  # $7.11 each
        refusal(kernel, tenant="bolt")
    with Kernel(capped, [scripted_model]) as kernel:
        wait = refusal(kernel).retry_after
        assert 0 < wait <= longest
        assert len(scripted_model.requests) == 10
        then = time.time() + wait
        monkeypatch.setattr(time, "time", lambda: then)
        kernel.complete("Hi", tenant="acme")


async def test_calls_in_flight_count_and_cancelled_ones_leave_no_hold(scripted_model, database_url):
    scripted_model.answers("ok", hold_after=0, usage=Usage(1, 0))
    capped = settings(database_url=database_url, caps={"acme": {"per_day": 2}})
    async with AsyncKernel(capped, [scripted_model]) as kernel:
        for _ in range(5):
            call = asyncio.create_task(kernel.complete(PROMPT, tenant="acme"))
            await asyncio.sleep(0)
            call.cancel()
            await asyncio.wait([call])
        first = asyncio.create_task(kernel.complete(PROMPT, tenant="acme"))
        await asyncio.to_thread(scripted_model.wait_for_requests, 1)
        with pytest.raises(LLMError, match="Calls in flight have reserved"):
            await kernel.complete(PROMPT + "word " * 20, tenant="acme")
        scripted_model.release()
        await first
        await kernel.complete(PROMPT, tenant="acme")


def test_a_server_that_gives_no_counts_still_fills_the_cap(scripted_model):
    scripted_model.answers("a long enough answer", usage=None)
    with Kernel(settings(default_cap={"per_day": 2}), [scripted_model]) as kernel:
        kernel.complete("Hi", tenant="acme")
        refusal(kernel)


def test_an_unknown_price_or_a_broken_database_refuses_only_the_capped(scripted_model, llmbay_home):
    (llmbay_home / "usage").touch()
    with Kernel(settings(caps={"acme": {"per_day": 9}}), [scripted_model]) as kernel:
        assert "price" in str(refusal(kernel, model="scripted/other"))
        assert "database" in str(refusal(kernel))
        kernel.complete("Hi", tenant="bolt")
    assert len(scripted_model.requests) == 1


@pytest.mark.parametrize(("usage", "rows"), [({}, 2), ({"enabled": False}, 1)])
def test_another_plugin_can_supply_the_cap(scripted_model, usage, rows):
    class Gateway:
        def llmbay_lifespan(self, host):
            enable_ledger(host)

    with Kernel(settings(**usage), [scripted_model, Gateway()]) as kernel:
        kernel.complete("Hi")
        kernel.complete("Hi", tenant="acme", context=[Cap(per_day=1)])
        refusal(kernel, context=[Cap(per_day=1)])
        assert totals(kernel)[0].attempts == rows


def test_a_calls_cap_holds_for_a_conversation_that_is_its_tool(scripted_model):
    scripted_model.answers(calls=[("helper", {"prompt": "Look."})])  # which costs over $7
    with Kernel(settings(caps={}), [scripted_model]) as kernel:
        helper = Conversation(kernel).as_tool("helper", "Helps.")
        outer = Conversation(kernel, tools=[helper], tenant="acme", context=[Cap(per_day=5)])
        with pytest.raises(LLMError, match="has spent"):
            outer.run("Hi")
    assert len(scripted_model.requests) == 1


CALLER = """
import json, sys
from concurrent.futures import ThreadPoolExecutor
from llmbay import Kernel, LLMError

def spend(_):
    while True:
        try:
            kernel.complete(sys.argv[2], tenant="acme")
        except LLMError as error:
            if "in flight" not in str(error):
                assert "has spent" in str(error), error
                return

with Kernel(json.loads(sys.argv[1])) as kernel, ThreadPoolExecutor(4) as threads:
    print(flush=True)
    sys.stdin.read()
    list(threads.map(spend, range(4)))
"""


def over_http(server, **usage):
    route = {"base_url": server.url} | PRICED
    return {"model": "house/m", "openai": {"routes": {"house": route}}, "usage": usage}


def callers(count, settings):
    command = [sys.executable, "-c", CALLER, json.dumps(settings), PROMPT]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    started = [subprocess.Popen(command, **pipes) for _ in range(count)]
    for process in started:
        process.stdout.readline()
        process.stdout.close()
    for process in started:
        process.stdin.close()
    return started


@pytest.mark.postgres
@pytest.mark.parametrize("store", ["postgres", "sqlite"])
def test_four_processes_keep_one_cap(scripted_server, postgres_url, store):
    scripted_server.responds(lambda request: Answer(["ok"], usage=Usage(80, 0), gap=0.01))
    url = postgres_url if store == "postgres" else None
    capped = over_http(scripted_server, database_url=url, caps={"acme": {"per_month": 200}})
    assert [process.wait() for process in callers(4, capped)] == [0] * 4
    with Kernel(capped) as kernel:
        [total] = totals(kernel)
    assert total.attempts == len(scripted_server.requests)
    assert total.cost == pytest.approx(0.8 * total.attempts)
    assert 198 < total.cost <= 200


@pytest.mark.postgres
@pytest.mark.parametrize("store", ["postgres", "sqlite"])
def test_a_hold_lasts_as_long_as_its_process_and_is_then_charged(
    scripted_server, postgres_url, store
):
    database_url = postgres_url if store == "postgres" else None
    scripted_server.answers("never", hold_after=0).answers("ok")
    capped = over_http(scripted_server, database_url=database_url, lease=1)
    capped["usage"]["caps"] = {"acme": {"per_day": 1.5}}
    [process] = callers(1, capped)
    with Kernel(capped) as kernel:
        try:
            scripted_server.wait_for_requests(1)
            time.sleep(1.2)
            assert "in flight" in str(refusal(kernel, PROMPT))
        finally:
            process.kill()
            process.wait()
        time.sleep(1.1)
        assert "has spent" in str(refusal(kernel, PROMPT))
        kernel.complete("Hi", tenant="acme")
        lost, ok = totals(kernel, by=["outcome"])
    assert (lost.group, lost.attempts, ok.attempts) == ({"outcome": "lost"}, 1, 1)
    assert (lost.cost, lost.estimated_cost) == (0, pytest.approx(1.14))  # what it had reserved


def test_an_attempt_that_was_taken_for_lost_is_charged_once(
    scripted_model, database_url, monkeypatch
):
    scripted_model.answers("ok", hold_after=0, usage=Usage(100, 1)).answers("ok")
    capped = settings(database_url=database_url, caps={"acme": {"per_day": 100}})
    with Kernel(capped, [scripted_model]) as cut_off, ThreadPoolExecutor() as threads:
        call = threads.submit(cut_off.complete, PROMPT, tenant="acme")
        scripted_model.wait_for_requests(1)
        with monkeypatch.context() as later, Kernel(capped, [scripted_model]) as other:
            later.setattr(time, "time", lambda now=time.time: now() + 61)
            other.complete("Hi")
            assert totals(other, tenant="acme")[0].estimated_attempts == 1
        scripted_model.release()
        call.result()
        [total] = totals(cut_off, tenant="acme")
        [recent] = totals(cut_off, tenant="acme", since=datetime.now(UTC) - timedelta(minutes=1))
    for found in (total, recent):
        assert (found.attempts, found.cost, found.estimated_cost) == (1, 2, 0)


@pytest.mark.parametrize("cut", [None, {"per_day": None}])
def test_a_cap_that_is_half_written_does_not_lift_the_default(scripted_model, cut):
    with Kernel(settings(default_cap={"per_day": 0}), [scripted_model]) as kernel:
        source = kernel.host.source("file", 1)
        source.publish({"usage": {"caps": {"acme": cut}}})
        refusal(kernel)
        assert "{} for no cap" in str(kernel.status().refused)
        source.publish({"usage": {"caps": {"acme": {}}}})
        kernel.complete("Hi", tenant="acme")


@pytest.mark.postgres
def test_an_outage_refuses_the_capped_and_loses_no_row(scripted_model, postgres, postgres_url):
    capped = settings(database_url=postgres_url, caps={"acme": {"per_day": 100}})
    with Kernel(capped, [scripted_model]) as kernel:
        kernel.complete("Hi", tenant="acme")
        postgres.stop()
        try:
            kernel.complete("Hi")
            assert postgres.password not in str(refusal(kernel))
        finally:
            postgres.start()
        assert totals(kernel)[0].attempts == 2
        postgres.restart()
        kernel.complete("Hi", tenant="acme")


def test_caps_can_be_switched_on_while_a_kernel_runs(scripted_model):
    with Kernel(settings(), [scripted_model]) as kernel:
        enable_ledger(kernel.host)
        refusal(kernel, context=[Cap(per_day=0)])
