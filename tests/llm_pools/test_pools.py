import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from llmbay import LLMError
from llmbay_conversation import Conversation
from llmbay_testing import Answer, Failure, ScriptedServer

PATIENT = {"initial_delay": 600, "max_delay": 600, "deadline": 6000}  # A wait would hang a test.
SLOW = {"cooldown": 100, "max_cooldown": 1000}


def listed(servers):
    return [{"base_url": server.url} for server in servers]


def counts(servers):
    return [len(server.requests) for server in servers]


def ask(kernel, times=1, **options):
    return [kernel.complete("Hi", **options) for _ in range(times)]


def troubles(kernel, route="house"):
    return [endpoint.trouble for endpoint in kernel.status().routes[route].endpoints]


def answering(servers):
    return [server.answers("ok") for server in servers]


@pytest.fixture
def skip_time(monkeypatch):
    """Move the clock that health reads."""
    ahead = [0]

    class Clock:
        monotonic = staticmethod(lambda: time.monotonic() + sum(ahead))

    for module in ("_attempt", "_balancer", "_health", "_load", "_outcomes", "_plugin"):
        monkeypatch.setattr(f"llmbay_llm_pools.{module}.time", Clock)
    return ahead.append


def test_weights_set_the_shares_and_each_endpoint_gets_its_own_key(house, replicas, monkeypatch):
    monkeypatch.setenv("SHARED", "shared-key")
    monkeypatch.setenv("OWN", "own-key")
    a, b, c = listed(answering(replicas))
    endpoints = [a | {"weight": 2}, b | {"api_key_env": "OWN"}, c | {"api_key_env": None}]
    ask(house(endpoints=endpoints, api_key_env="SHARED", extra_headers={"x-team": "red"}), 12)
    assert counts(replicas) == [6, 3, 3]
    assert [{r.key for r in s.requests} for s in replicas] == [{"shared-key"}, {"own-key"}, {None}]
    assert {r.headers["x-team"] for s in replicas for r in s.requests} == {"red"}


def test_a_call_goes_where_least_is_in_flight(house, replicas):
    busy, idle = replicas[0].answers("a", "b", hold_after=1), replicas[1].answers("ok")
    kernel = house(endpoints=listed([busy, idle]))
    with kernel.stream("Hi") as stream:
        next(stream.text())
        ask(kernel, 4)
    assert counts([busy, idle]) == [1, 4]


def test_a_conversation_stays_until_its_endpoint_fails(house, replicas):
    conversation = Conversation(house(endpoints=listed(answering(replicas)), retry=PATIENT))
    for _ in range(4):
        conversation.run("Go on.")
    replicas[0].responds(lambda request: Failure(503))
    for _ in range(3):
        conversation.run("Go on.")
    assert counts(replicas) == [5, 3, 0]


def test_prompts_that_share_written_examples_are_spread(house, replicas):
    kernel = house(endpoints=listed(answering(replicas)))
    for number in range(6):
        kernel.complete(["2+2?", {"role": "assistant", "content": "4"}, f"{number}+1?"])
    assert counts(replicas) == [2, 2, 2]


def test_a_failing_endpoint_is_passed_over_probed_and_taken_back(
    house, replicas, observer, skip_time
):
    dead, alive = replicas[0].fails(503), replicas[1].answers("ok")
    kernel = house(endpoints=listed([dead, alive]), retry=PATIENT, sections={"health": SLOW})
    ask(kernel, 10)
    assert counts([dead]) == [3]
    assert "passed over (server)" in troubles(kernel)[0]
    assert troubles(kernel)[1] is None
    for seconds, met in [(101, 4), (101, 4), (101, 5)]:  # The second cool-down is twice as long.
        skip_time(seconds)
        ask(kernel, 4)
        assert counts([dead]) == [met]
    dead.responds(lambda request: Answer(["ok"]))
    skip_time(401)
    ask(kernel, 10)
    assert len(dead.requests) in (10, 11)  # Half of them, with or without the probe.
    assert troubles(kernel) == [None, None]
    assert [len(observer.of(kind)) for kind in ("endpoint_down", "endpoint_up")] == [1, 1]


def test_a_replica_that_dies_under_load_fails_no_call(house, replicas):
    with ScriptedServer().sends(600.0) as doomed:
        kernel = house(endpoints=listed([doomed, *answering(replicas)]), retry=PATIENT)
        threads = ThreadPoolExecutor(8)
        replies = threads.map(kernel.complete, ["Hi"] * 40)
        doomed.wait_for_requests(1)
    with threads:
        assert [reply.text for reply in replies] == ["ok"] * 40


def test_bad_requests_neither_move_on_nor_count(house, replicas):
    kernel = house(endpoints=listed([server.fails(400) for server in replicas]))
    for _ in range(12):
        with pytest.raises(LLMError, match="400"):
            ask(kernel)
    assert (counts(replicas), troubles(kernel)) == ([4, 4, 4], [None] * 3)


def test_with_all_down_each_is_tried_once_at_once_and_then_retries_wait(house, replicas, observer):
    retry = {"initial_delay": 0.001}
    kernel = house(endpoints=listed([server.fails(503) for server in replicas]), retry=retry)
    for _ in range(3):
        with pytest.raises(LLMError, match="503"):
            ask(kernel)
    assert counts(replicas) == [6, 6, 6]
    waits = [record.data["delay"] > 0 for record in observer.of("retry")[:5]]
    assert waits == [False, False, True, True, True]


@pytest.mark.parametrize(
    ("failure", "met"),
    [
        (Failure(429, headers={"retry-after": "200"}), 1),
        (Failure(429, code="insufficient_quota"), 3),
        (Failure(401), 3),
    ],
)
def test_a_key_in_trouble_gives_way_to_the_others(house, replicas, monkeypatch, failure, met):
    monkeypatch.setenv("ONE", "key-one")
    monkeypatch.setenv("TWO", "key-two")
    server = replicas[0].responds(lambda r: failure if r.key == "key-one" else Answer(["ok"]))
    endpoints = [{"api_key_env": "ONE"}, {"api_key_env": "TWO"}]
    ask(house(base_url=server.url, endpoints=endpoints, limits={}, sections={"health": SLOW}), 8)
    assert [request.key for request in server.requests].count("key-one") == met


def test_calls_that_queue_at_an_endpoint_leave_it_when_it_pauses(house, replicas):
    paused = replicas[0].fails(429, headers={"retry-after": "200"})
    kernel = house(endpoints=listed([paused, replicas[1].answers("ok")]), limits={"concurrency": 1})

    async def burst():
        await asyncio.gather(*(kernel.aio.complete("Hi", timeout=250) for _ in range(8)))

    kernel.run(asyncio.wait_for(burst(), 10))
    assert counts(replicas) == [1, 8, 0]


@pytest.mark.parametrize("streams", [False, True])
def test_an_endpoint_that_hangs_gets_no_new_calls(house, replicas, skip_time, streams):
    hung, alive = replicas[0].sends(600.0), replicas[1].answers("ok")
    kernel = house(endpoints=listed([hung, alive]), sections={"health": SLOW})

    async def call():
        if not streams:
            return await kernel.aio.complete("Hi")
        async with kernel.aio.stream("Hi") as stream:
            return [event async for event in stream]

    async def give_up_on_one():
        waiting = asyncio.create_task(call())
        await asyncio.to_thread(hung.wait_for_requests, 1)
        await call()
        skip_time(50)
        waiting.cancel()
        await asyncio.wait([waiting])

    kernel.run(give_up_on_one())
    ask(kernel, 5, timeout=5)
    assert counts([hung, alive]) == [1, 6]
    assert "silence" in troubles(kernel)[0]


def test_a_pool_that_is_busy_with_long_answers_keeps_its_task(house, replicas, skip_time):
    busy = replicas[0].answers("ok").sends(600.0).sends(600.0).answers("ok")
    task = {"router": {"tasks": {"chat": {"models": ["house/m", "house/spare"]}}}}
    kernel = house(endpoints=listed([busy]), sections=task)
    ask(kernel)

    async def ask_beside_long_answers():
        long = [asyncio.create_task(kernel.aio.complete("Long")) for _ in range(2)]
        await asyncio.to_thread(busy.wait_for_requests, 3)
        skip_time(50)
        long[0].cancel()
        await asyncio.wait(long[:1])
        reply = await kernel.aio.complete("Hi", model="task/chat")
        long[1].cancel()
        return reply

    assert kernel.run(ask_beside_long_answers()).model == "house/m"


def test_a_removed_endpoint_finishes_its_stream(house, replicas, change):
    old, new = replicas[0].answers("Li", "ma", hold_after=1), replicas[1].answers("Quito")
    kernel = house(endpoints=listed([old, new]))
    with kernel.stream("Hi") as stream:
        assert next(pieces := stream.text()) == "Li"
        change(kernel, {"openai": {"routes": {"house": {"endpoints": listed([new])}}}})
        assert {reply.text for reply in ask(kernel, 3)} == {"Quito"}
        old.release()
        assert list(pieces) == ["ma"]


def test_replicas_share_a_cache(house, replicas, monkeypatch):
    monkeypatch.setenv("OWN", "own-key")
    a, b, c = listed(answering(replicas))
    kernel = house(endpoints=[a, b | {"api_key_env": "OWN"}, c], sections={"cache": {"mode": "on"}})
    assert [reply.cached for reply in ask(kernel, 3)] == [False, True, True]


@pytest.fixture
def task(house, replicas):
    """A task of two plain routes."""
    sections = {
        "model": "task/chat",
        "router": {"tasks": {"chat": {"models": ["first/m", "second/m"]}}},
        "openai": {"routes": dict(zip(["first", "second"], listed(replicas), strict=False))},
        "retry": {"initial_delay": 0.001},
        "health": SLOW,
    }
    return house(sections=sections)


def test_the_router_passes_over_a_model_that_is_down_unless_it_is_the_last(task, replicas):
    first, second = replicas[0].fails(503), replicas[1].answers("ok")
    replies = ask(task, 5)
    assert counts([first, second]) == [3, 5]
    assert replies[-1].records[0].data["passed_over"] == {"first/m": "server"}
    with pytest.raises(LLMError, match="503"):
        ask(task, model="first/m")
    assert counts([second]) == [5]
    first.responds(lambda request: Answer(["back"]))
    second.responds(lambda request: Failure(503))
    assert ask(task)[0].text == "back"


def test_the_router_does_not_wait_out_a_429(task, replicas):
    replicas[0].fails(429, headers={"retry-after": "200"})
    replicas[1].answers("ok")
    ask(task, 3)
    assert counts(replicas) == [1, 3, 0]


def test_a_wrong_key_never_sends_a_task_elsewhere(task, replicas):
    replicas[0].fails(401)
    for _ in range(5):
        with pytest.raises(LLMError, match="401"):
            ask(task)
    assert counts(replicas) == [5, 0, 0]
