import asyncio
import json
import logging
import socket
import subprocess
import sys
import time
from concurrent import futures
from contextlib import ExitStack, contextmanager

import pytest

from llmbay import AsyncKernel, Kernel, LLMError, Usage, start_thread
from llmbay_llm_limits import Limits

pytestmark = pytest.mark.redis

WORKER = """
import asyncio, json, sys
from llmbay import AsyncKernel

async def main():
    async with AsyncKernel(json.loads(sys.argv[1])) as kernel:
        await kernel.complete("Warm up")
        print("ready", flush=True)
        sys.stdin.read()
        await asyncio.gather(*(kernel.complete("Hi") for _ in range(50)))

asyncio.run(main())
"""


@contextmanager
def running_redis(*options, port=None):
    """A redis-server that one test may stop or configure. Yields its port."""
    if port is None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not any("Ready to accept connections" in line for line in server.stdout):
                raise RuntimeError(f"redis-server did not start on port {port}.")
            yield port
        finally:
            server.kill()


@pytest.fixture
def make(scripted_model, observer):
    def make(kind, url, **limits):
        settings = {"model": "scripted/m", "scripted": {"limits": {"redis_url": url, **limits}}}
        return kind(settings, [scripted_model, Limits, observer], discover=False)

    return make


def test_four_processes_stay_under_one_limit(redis_url, enforcing_server):
    server = enforcing_server(2400)
    route = {
        "base_url": server.url + "/v1",
        "limits": {"requests_per_minute": 2400, "redis_url": redis_url},
        "retry": {"max_retries": 0},
    }
    settings = json.dumps({"model": "r/m", "openai": {"routes": {"r": route}}})
    command, pipe = [sys.executable, "-c", WORKER, settings], subprocess.PIPE
    with ExitStack() as stack:
        workers = [
            stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
            for _ in range(4)
        ]
        assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 4
        for worker in workers:
            worker.stdin.close()
        assert [worker.wait() for worker in workers] == [0] * 4
    times = sorted(request.time for request in server.requests)[4:]
    assert len(times) == 200
    assert 0.8 * 40 < 199 / (times[-1] - times[0]) <= 40


@pytest.fixture
def workers(scripted_model):
    """Two kernels that keep their tenants' limits in a Redis of their own."""
    with running_redis() as port, ExitStack() as stack:

        def workers(**terms):
            url = f"redis://127.0.0.1:{port}"
            limits = {"redis_url": url, "default_tenant": {"max_wait": 0, **terms}}
            settings = {"model": "scripted/m", "limits": limits}
            kernels = (Kernel(settings, [scripted_model, Limits], discover=False) for _ in range(2))
            return list(map(stack.enter_context, kernels))

        yield workers


def wait_of(kernel, tenant):
    try:
        kernel.complete("Hi", tenant=tenant)
    except LLMError as error:
        return error.retry_after
    return 0


def test_kernels_share_a_tenants_requests(workers):
    one, other = workers(requests_per_minute=3)
    assert [wait_of(kernel, "acme") for kernel in (one, other, one)] == [0, 0, 0]
    assert wait_of(other, "acme") == pytest.approx(20, abs=3)
    assert wait_of(other, "bolt") == 0


def test_kernels_share_what_a_tenant_was_billed_for(workers, scripted_model, monkeypatch):
    def remembered(*arguments, **options):
        trips.append(start_thread(*arguments, **options))
        return trips[-1]

    trips = []
    monkeypatch.setattr("llmbay_llm_limits._shared.start_thread", remembered)
    scripted_model.answers("ok", usage=Usage(500, 1500))
    one, other = workers(tokens_per_minute=1000)
    assert wait_of(one, "acme") == 0
    futures.wait(trips)  # The bill is settled on a thread.
    assert wait_of(other, "acme") == pytest.approx(60, abs=3)


async def test_unused_tokens_go_back_to_the_other_kernels(make, scripted_model):
    scripted_model.answers("ok", usage=Usage(1, 1), hold_after=0)
    with running_redis() as port:
        url = f"redis://127.0.0.1:{port}"
        one, other = (make(AsyncKernel, url, tokens_per_minute=2000) for _ in range(2))
        first = asyncio.create_task(one.complete("a"))
        await asyncio.to_thread(scripted_model.wait_for_requests, 1)
        second = asyncio.create_task(other.complete("b"))
        await asyncio.sleep(0.3)
        assert len(scripted_model.requests) == 1
        scripted_model.release()
        await asyncio.wait_for(asyncio.gather(first, second), 10)


def test_tokens_beyond_the_estimate_delay_the_other_kernels(make, scripted_model):
    scripted_model.answers("ok", usage=Usage(500_000, 500_000))
    with running_redis() as port:
        url = f"redis://127.0.0.1:{port}"
        one, other = (make(Kernel, url, tokens_per_minute=60_000_000) for _ in range(2))
        with one:
            one.complete("a")
            began = time.monotonic()
        other.complete("b")
        assert time.monotonic() - began > 0.7


def test_a_stream_finishes_after_the_plugin_is_removed(redis_url, scripted_model):
    scripted_model.answers("Li", "ma", hold_after=1)
    limits = {"tokens_per_minute": 10**6, "redis_url": redis_url}
    with Kernel({"scripted": {"limits": limits}}, [scripted_model], discover=False) as kernel:
        handle = kernel.add_plugin(Limits)
        with kernel.stream("Capital?", model="scripted/m") as stream:
            pieces = stream.text()
            assert next(pieces) == "Li"
            handle.dispose()
            scripted_model.release()
            assert list(pieces) == ["ma"]


def test_an_outage_is_told_once_and_local_limits_hold_until_it_ends(make, observer):
    with running_redis() as port:
        kernel = make(Kernel, f"redis://127.0.0.1:{port}", requests_per_minute=1200)
        kernel.complete("Before")
    began = time.monotonic()
    for _ in range(10):
        kernel.complete("During")
    assert time.monotonic() - began > 0.35
    (warning,) = observer.of("redis_down")
    assert f"127.0.0.1:{port}" in warning.message
    with running_redis(port=port):
        while not observer.of("redis_back"):
            kernel.complete("After")


def test_a_redis_that_never_answers_does_not_hang_calls(make, observer):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"redis://127.0.0.1:{silent.getsockname()[1]}"
        began = time.monotonic()
        assert make(Kernel, url, requests_per_minute=600).complete("Hi").text
    assert time.monotonic() - began < 5
    assert "TimeoutError" in observer.of("redis_down")[0].message


@pytest.mark.parametrize(("password", "outages"), [("right-secret", 0), ("wrong-secret", 1)])
def test_the_password_is_used_and_never_shown(make, observer, caplog, password, outages):
    caplog.set_level(logging.DEBUG)
    with running_redis("--requirepass", "right-secret") as port:
        kernel = make(Kernel, f"redis://:{password}@127.0.0.1:{port}", requests_per_minute=600)
        kernel.complete("Hi")
    assert len(observer.of("redis_down")) == outages
    shown = caplog.text, observer.records, kernel.status(), kernel.host.generation.routes
    assert password not in repr(shown)
