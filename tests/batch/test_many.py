import asyncio
import itertools

import pytest

from llmbay import AsyncKernel, Finish, Kernel, LLMError, TextDelta, Tool
from llmbay_batch import Prompt, complete_many
from llmbay_testing import ScriptedModel


class Gated:
    """A backend on which the prompt `slow` waits to be let through."""

    def __init__(self):
        self.gate, self.now, self.most, self.started = asyncio.Event(), 0, 0, 0

    async def __call__(self, call):
        self.now, self.started = self.now + 1, self.started + 1
        self.most = max(self.most, self.now)
        prompt = call.request.messages[-1].text
        await (self.gate.wait() if prompt == "slow" else asyncio.sleep(0))
        self.now -= 1
        yield TextDelta(prompt)
        yield Finish()


@pytest.fixture
async def gated():
    async with AsyncKernel({"model": "gated/m"}, discover=False) as kernel:
        await kernel.register_adapter(backend := Gated(), "gated")
        yield kernel, backend


def test_a_failure_is_a_result_and_the_rest_go_on(kernel, failing):
    failing.add("b")
    results = list(complete_many(kernel, ["a", "b", 7, "d"]))
    assert [r.reply and r.reply.text for r in results] == ["A", None, None, "D"]
    assert [r.error and r.error.code for r in results] == [None, "server", "invalid_request", None]
    assert [(r.index, r.prompt) for r in results] == [(0, "a"), (1, "b"), (2, 7), (3, "d")]


def test_a_prompts_own_options_override_the_batchs(kernel):
    results = complete_many(kernel, ["a", Prompt("b", temperature=1)], temperature=0, seed=3)
    assert [r.reply.params for r in results] == [
        {"temperature": 0, "seed": 3},
        {"temperature": 1, "seed": 3},
    ]


def test_options_given_as_iterators_reach_every_call(kernel, model):
    list(complete_many(kernel, ["a", "b"], tools=iter([Tool("t")]), context=iter([1.5])))
    assert [(len(r.tools), r.context[float]) for r in model.requests] == [(1, 1.5)] * 2


def test_mistakes_that_hold_for_every_prompt_raise_at_once(kernel):
    with pytest.raises(TypeError, match="one prompt"):
        complete_many(kernel, "abc")
    with pytest.raises(ValueError, match="at least 1"):
        complete_many(kernel, ["a"], concurrency=0)
    with pytest.raises(LLMError, match="temperature"):
        complete_many(kernel, ["a"], temprature=1)


def test_no_prompts_give_no_results(kernel):
    assert list(complete_many(kernel, [])) == []


@pytest.mark.parametrize("ordered", [True, False])
async def test_concurrency_is_reached_and_never_passed(gated, ordered):
    kernel, backend = gated
    prompts = [str(n) for n in range(200)]
    results = [r async for r in complete_many(kernel, prompts, concurrency=5, ordered=ordered)]
    assert sorted(r.reply.text for r in results) == sorted(prompts)
    assert backend.most == 5


async def test_unordered_results_do_not_wait_for_a_slow_one(gated):
    kernel, backend = gated
    results = complete_many(kernel, ["slow", "quick"], ordered=False)
    assert (await anext(results)).index == 1
    backend.gate.set()
    assert [result.index async for result in results] == [0]


async def test_an_endless_input_is_read_only_so_far_past_a_slow_prompt(gated):
    kernel, backend = gated
    results = complete_many(kernel, itertools.chain(["slow"], itertools.repeat("q")), concurrency=2)
    first = asyncio.ensure_future(anext(results))
    for _ in range(2000):
        await asyncio.sleep(0)
    assert backend.started == 64
    backend.gate.set()
    assert (await first).reply.text == "slow"
    await results.aclose()


async def test_results_arrive_while_an_async_input_waits(gated):
    kernel, _ = gated
    seen = asyncio.Event()

    async def prompts():
        yield "a"
        await seen.wait()
        yield "b"

    texts = []
    async for result in complete_many(kernel, prompts()):
        texts.append(result.reply.text)
        seen.set()
    assert texts == ["a", "b"]


@pytest.mark.parametrize("ordered", [True, False])
def test_answers_are_handed_over_before_the_inputs_own_error(kernel, ordered):
    def prompts():
        yield from "ab"
        raise KeyError("mine")

    results = complete_many(kernel, prompts(), ordered=ordered)
    assert {next(results).reply.text, next(results).reply.text} == {"A", "B"}
    with pytest.raises(KeyError, match="mine"):
        next(results)


def test_leaving_early_cancels_the_calls_in_flight():
    model = ScriptedModel().answers("first").answers("held", hold_after=0)
    with Kernel({"model": "scripted/m"}, [model], discover=False) as kernel:
        results = complete_many(kernel, ["a", "b", "c"])
        assert next(results).reply.text == "first"
        results.close()
        assert model.abandoned == 2


def test_a_blocking_reader_that_stops_has_paid_for_few_prompts_beyond(scripted_model):
    with Kernel({"model": "scripted/m"}, [scripted_model]) as kernel:
        results = complete_many(kernel, ["Hi"] * 500, concurrency=4, ordered=False)
        assert next(results).reply
        scripted_model.wait_for_requests(4)
        for _ in range(20):  # The batch's loop has had time to run on, if it would.
            kernel.complete("Another call")
        results.close()
    assert len(scripted_model.requests) - 20 <= 2 * 4
