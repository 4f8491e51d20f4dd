import asyncio
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from llmbay import AsyncKernel, Finish, Kernel, LLMError, SettingsError, TextDelta, Usage
from llmbay_llm_limits import Limits
from llmbay_llm_retry import Retry
from llmbay_llm_router import Router
from llmbay_testing import Answer, ScriptedModel

OLD, NEW = "http://127.0.0.1:1", "http://127.0.0.1:2"  # names only: the model is in process


@pytest.fixture
def make(scripted_model):
    def make(limits, *plugins, kind=AsyncKernel, **route):
        settings = {"model": "scripted/m", "scripted": {"limits": limits, **route}}
        return kind(settings, [scripted_model, Limits, *plugins], discover=False)

    return make


async def start(kernel, prompts, **options):
    """Tasks for the prompts, each as far as it can get."""
    tasks = [asyncio.create_task(kernel.complete(prompt, **options)) for prompt in prompts]
    await asyncio.sleep(0.02)
    return tasks


async def finish(*tasks):
    return await asyncio.wait_for(asyncio.gather(*tasks), 10)


def sent(model):
    return [request.messages[-1].text for request in model.requests]


def test_without_limits_there_is_no_middleware(scripted_model):
    with Kernel(plugins=[scripted_model, Limits], discover=False) as kernel:
        assert kernel.status().chain["attempt"] == []


async def test_callers_beyond_the_concurrency_wait_and_go_in_order(make, scripted_model):
    scripted_model.answers("ok", hold_after=0)
    prompts = [str(number) for number in range(30)]
    tasks = await start(make({"concurrency": 3}), prompts)
    assert sent(scripted_model) == prompts[:3]
    scripted_model.release()
    await finish(*tasks)
    assert sent(scripted_model) == prompts


async def test_one_order_holds_across_event_loops(make, scripted_model):
    scripted_model.answers("ok", hold_after=0)
    kernel, queued = make({"concurrency": 1}), threading.Semaphore(0)

    async def on_its_own_loop(prompt):
        tasks = await start(kernel, [prompt])
        queued.release()
        await finish(*tasks)

    tasks = []
    for number in range(3):
        tasks += await start(kernel, [f"here {number}"])
        work = asyncio.to_thread(asyncio.run, on_its_own_loop(f"there {number}"))
        tasks.append(asyncio.create_task(work))
        await asyncio.to_thread(queued.acquire)
    scripted_model.release()
    await finish(*tasks)
    assert sent(scripted_model) == [f"{at} {n}" for n in range(3) for at in ("here", "there")]


def test_threads_never_exceed_the_concurrency():
    active, counts = set(), []

    class Counting(ScriptedModel):
        async def llmbay_stream(self, call):
            active.add(id(call))
            counts.append(len(active))
            await asyncio.sleep(0.002)
            active.remove(id(call))
            yield TextDelta("ok")
            yield Finish()

    settings = {"model": "scripted/m", "scripted": {"limits": {"concurrency": 3}}}
    with Kernel(settings, [Counting(), Limits], False) as kernel, ThreadPoolExecutor(16) as pool:
        list(pool.map(kernel.complete, ["Hi"] * 150))
    assert (len(counts), max(counts)) == (150, 3)


async def test_cancelling_frees_the_slot_and_the_place_in_the_queue(make, scripted_model):
    scripted_model.answers("never", hold_after=0).answers("ok")
    holder, first, second, third = await start(make({"concurrency": 1}), "abcd")
    for task in (first, second, holder):
        task.cancel()
    await finish(third)
    assert sent(scripted_model) == ["a", "d"]


def test_a_waiter_whose_loop_is_paused_is_passed_over_and_goes_later(make, scripted_model):
    scripted_model.answers("o", "k", hold_after=1)
    # A runner's loop is paused between its runs.
    with make({"concurrency": 1}, kind=Kernel) as kernel, asyncio.Runner() as runner:
        with kernel.stream("holder") as holder:
            next(holder)
            tasks = runner.run(start(kernel.aio, ["paused"]))
        scripted_model.release()
        kernel.complete("later")
        runner.run(finish(*tasks))
    assert sent(scripted_model) == ["holder", "later", "paused"]


async def test_an_unread_stream_gives_up_its_slot_and_a_slow_server_does_not(
    scripted_model, observer, monkeypatch
):
    monkeypatch.setattr("llmbay_llm_limits._slots.UNREAD_AFTER", 0.5)
    slow, one = ScriptedModel("slow").answers("late", hold_after=0), {"limits": {"concurrency": 2}}
    more_than_is_read_ahead = ["o"] * 1000
    scripted_model.answers(*more_than_is_read_ahead).answers("o", "k").answers("ok", hold_after=0)
    plugins = [scripted_model, slow, Limits, observer]
    with Kernel({"model": "scripted/m", "scripted": one, "slow": one}, plugins, False) as kernel:
        on_slow = await start(kernel.aio, "abc", model="slow/m")
        with kernel.stream("blocking") as blocking:
            next(blocking)
            async with kernel.aio.stream("async") as unread:
                await anext(unread)
                waiting = await start(kernel.aio, "xy")
                await asyncio.to_thread(scripted_model.wait_for_requests, 4)
                assert sent(slow) == ["a", "b"]
                scripted_model.release()
                slow.release()
                await finish(*waiting, *on_slow)
                assert [piece async for piece in unread.text()] == ["k"]
    assert [record.data for record in observer.of("unread_stream")] == [{"route": "scripted"}]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"concurrency": 1}, {"concurrency": 3}),
        ({"requests_per_minute": 1}, {"requests_per_minute": 60_000}),
        ({"tokens_per_minute": 100}, {"tokens_per_minute": 10**8}),
        ({"concurrency": 1}, {"concurrency": None}),
    ],
)
async def test_a_raised_limit_lets_in_those_who_wait(make, scripted_model, change, before, after):
    scripted_model.answers("ok", hold_after=0)
    kernel = make(before)
    tasks = await start(kernel, "abc")
    assert sent(scripted_model) == ["a"]
    change(kernel, {"scripted": {"limits": after}})
    await asyncio.to_thread(scripted_model.wait_for_requests, 3)
    scripted_model.release()
    await finish(*tasks)


async def test_a_lowered_limit_counts_the_calls_in_flight(make, scripted_model, change):
    scripted_model.answers("ok", hold_after=0)
    kernel = make({"concurrency": 2})
    first, *rest = await start(kernel, "abc")
    change(kernel, {"scripted": {"limits": {"concurrency": 1}}})
    first.cancel()
    await asyncio.sleep(0.15)
    assert sent(scripted_model) == ["a", "b"]
    scripted_model.release()
    await finish(*rest)


async def test_waiters_follow_a_move_past_calls_that_hang(make, scripted_model, change):
    scripted_model.answers("never", hold_after=0).answers("ok")
    kernel = make({"concurrency": 1}, base_url=OLD)
    hanging, *waiting = await start(kernel, "abcd")
    change(kernel, {"scripted": {"base_url": NEW}})
    await finish(*waiting)
    assert sent(scripted_model) == list("abcd")
    assert [request.route.base_url for request in scripted_model.requests] == [OLD, NEW, NEW, NEW]
    hanging.cancel()


async def test_tokens_that_were_reserved_and_not_used_are_given_back(make, scripted_model):
    scripted_model.answers("ok", usage=Usage(1, 1), hold_after=0)
    tasks = await start(make({"tokens_per_minute": 3000}), "ab")  # 20 s for the first guess
    assert sent(scripted_model) == ["a"]
    scripted_model.release()
    await finish(*tasks)


async def test_tokens_beyond_the_estimate_delay_the_next_call(make, scripted_model):
    scripted_model.answers("ok", usage=Usage(200_000, 100_000))
    kernel = make({"tokens_per_minute": 60_000_000})
    began = time.monotonic()
    await kernel.complete("a")
    await kernel.complete("b")
    assert time.monotonic() - began > 0.25


async def test_a_call_larger_than_the_whole_limit_still_goes(make):
    assert (await make({"tokens_per_minute": 10}).complete("word " * 5000)).text


async def test_a_call_that_was_never_sent_costs_nothing(make, monkeypatch):
    kernel = make({"requests_per_minute": 1}, api_key_env="TEST_KEY")
    with pytest.raises(LLMError, match="TEST_KEY"):
        await kernel.complete("a")
    monkeypatch.setenv("TEST_KEY", "first-key")
    await finish(kernel.complete("b"))


async def test_a_move_just_before_sending_costs_nothing(make, scripted_model, change):
    class MovingKeys:
        def llmbay_credential(self, name):
            change(kernel, {"scripted": {"api_key_env": "OTHER_KEY"}})
            return "some-key"

    kernel = make({"requests_per_minute": 1}, MovingKeys(), api_key_env="TEST_KEY")
    await finish(kernel.complete("a"))
    assert [request.route.api_key_env for request in scripted_model.requests] == ["OTHER_KEY"]


async def test_a_hint_pauses_every_caller_of_the_route(make, scripted_model):
    scripted_model.fails("rate_limit", status=429, retry_after=0.2).answers("ok")
    kernel = make({})
    began = time.monotonic()
    with pytest.raises(LLMError):
        await kernel.complete("a")
    await kernel.complete("b")
    assert time.monotonic() - began >= 0.2


async def test_a_call_with_another_model_does_not_sit_out_a_pause(make, scripted_model, change):
    scripted_model.answers("ok", hold_after=0).fails("rate_limit", status=429, retry_after=50)
    kernel = make({"concurrency": 1}, Retry, Router, ScriptedModel("spare"))
    change(kernel, {"router": {"tasks": {"t": {"models": ["scripted/m", "spare/m"]}}}})
    first, *direct = await start(kernel, ["first", "refused", "waits"])
    (queued,) = await start(kernel, ["queued before the pause"], model="task/t")
    scripted_model.release()
    await finish(first, queued)
    (late,) = await finish(kernel.complete("arrives during it", model="task/t"))

    assert queued.result().model == late.model == "spare/m"
    assert [attempt.code for attempt in late.failed_attempts] == ["rate_limit"]
    assert sent(scripted_model) == ["first", "refused"]
    assert all(task.cancel() for task in direct)


@pytest.mark.parametrize("fix", ["endpoint", "path", "key"])
async def test_a_pause_ends_when_the_route_moves(make, scripted_model, change, monkeypatch, fix):
    scripted_model.fails("rate_limit", status=429, retry_after=50).answers("ok")
    monkeypatch.setenv("TEST_KEY", "first-key")
    kernel = make({}, base_url=OLD, api_key_env="TEST_KEY")
    with pytest.raises(LLMError):
        await kernel.complete("a")
    tasks = await start(kernel, "bc")
    assert sent(scripted_model) == ["a"]
    if fix == "key":
        monkeypatch.setenv("TEST_KEY", "second-key")
    else:
        change(kernel, {"scripted": {"base_url": NEW if fix == "endpoint" else OLD + "/v2"}})
    await finish(*tasks)


@pytest.mark.parametrize(("hint", "retry"), [(86_400, {}), (50, {"deadline": 20})])
async def test_a_hint_that_retry_refuses_pauses_nobody(make, scripted_model, hint, retry):
    scripted_model.fails("rate_limit", status=429, retry_after=hint).answers("ok")
    kernel = make({}, Retry, retry=retry)
    with pytest.raises(LLMError) as caught:
        await finish(kernel.complete("a"))
    assert caught.value.retry_after == hint
    await finish(kernel.complete("b"))


async def test_a_thousand_prompts_all_pass_a_server_that_enforces_its_limit(enforcing_server):
    server = enforcing_server(18_000)
    route = {
        "base_url": server.url + "/v1",
        "limits": {"concurrency": 50, "requests_per_minute": 18_000},
        "retry": {"max_retries": 0},
    }
    async with AsyncKernel({"model": "r/m", "openai": {"routes": {"r": route}}}) as kernel:
        replies = await asyncio.gather(*(kernel.complete(f"Prompt {n}") for n in range(1000)))
    assert [reply.text for reply in replies] == ["ok"] * 1000
    assert len(server.requests) == 1000


async def test_a_queue_moves_at_nine_tenths_of_the_limit_or_better(make, scripted_model):
    times = []
    scripted_model.responds(lambda request: times.append(time.monotonic()) or Answer(["ok"]))
    await finish(*await start(make({"requests_per_minute": 6000}), ["Hi"] * 100))
    # Past the head start of the first few calls; the median, since a busy machine may stall.
    spans = [end - begin for begin, end in zip(times[10:], times[40:], strict=False)]
    assert 90 <= 30 / statistics.median(spans) <= 102


@pytest.mark.parametrize(
    ("limits", "complaint"),
    [
        ({"concurrency": 0}, "limits.concurrency: Input should be greater than 0"),
        ({"concurrency": True}, "expected a number"),
        ({"request_per_minute": 5}, "did you mean requests_per_minute"),
        ({"redis_url": "localhost:6379"}, "expected a URL"),
        ({"redis_url": "redis://:hunter2/x@localhost"}, "percent-encoded"),
        ({"redis_url": "redis://localhost:hunter2"}, "expected a URL"),
    ],
)
def test_bad_limits_are_refused_by_name(make, limits, complaint):
    with pytest.raises(SettingsError, match=complaint) as caught:
        make(limits, kind=Kernel).status()
    assert "hunter2" not in str(caught.value)


def test_limits_outside_a_route_are_refused():
    with pytest.raises(SettingsError, match="belong to a route"):
        Kernel({"limits": {"concurrency": 2}}, [Limits], discover=False).status()


def test_a_redis_url_without_the_extra_names_it(make, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyrate_limiter", None)
    with pytest.raises(SettingsError, match=r'pip install "\.\[redis\]"'):
        make({"redis_url": "redis://127.0.0.1:1"}, kind=Kernel).status()
