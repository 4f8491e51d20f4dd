"""What callers and middleware learn of the bill, however an attempt ends."""

import pytest

from llmbay import Done, Kernel, LLMError, Middleware, Spent, Usage, hookimpl
from llmbay_llm_retry import Retry
from llmbay_llm_structured import Structured
from llmbay_tokens import Tokens, cost

PROMPT, WORDS = "tide" * 96, "high" * 10
ESTIMATE = Spent("scripted/m", Usage(100, 10, estimated=True))
COUNTED = Spent("scripted/m", Usage(11, 7))


class Ledger:
    def __init__(self, phase):
        self.phase, self.rows, self.costs = phase, [], []

    @hookimpl
    def llmbay_lifespan(self, host):
        self.host = host

    @hookimpl
    def llmbay_middleware(self):
        return [Middleware(f"{self.phase}-ledger", self.run, phase=self.phase)]

    async def run(self, request, call_next):
        try:
            async for event in call_next(request):
                if isinstance(event, Done):
                    self.costs.append(cost(self.host, event.reply))
                yield event
        except LLMError as error:
            self.costs.append(cost(self.host, error))
            raise
        finally:
            self.rows.append(call_next.spent)


class AttemptLedger(Ledger):
    pass


@pytest.fixture
def calls():
    return Ledger("observe")


@pytest.fixture
def attempts():
    return AttemptLedger("send")


@pytest.fixture
def kernel(scripted_model, calls, attempts):
    settings = {
        "model": "scripted/m",
        "scripted": {"models": {"m": {"price": {"input": 1e6, "output": 1e6}}}},
        "retry": {"initial_delay": 0},
    }
    plugins = [scripted_model, Tokens, Retry, Structured, calls, attempts]
    with Kernel(settings, plugins, discover=False) as kernel:
        yield kernel


def test_a_broken_attempt_is_estimated_and_a_refused_one_free(
    kernel, scripted_model, calls, attempts
):
    scripted_model.answers(WORDS, "end", cut_after=1).fails("rate_limit").answers("Noon.")
    reply = kernel.complete(PROMPT)
    assert reply.spent == (ESTIMATE, COUNTED)
    assert (attempts.rows, attempts.costs) == ([(ESTIMATE,), (), (COUNTED,)], [110, 0, 18])
    assert (calls.rows, calls.costs, cost(kernel, reply)) == ([reply.spent], [128], 128)


def test_an_abandoned_stream_shows_what_it_spent(kernel, scripted_model, calls, attempts):
    scripted_model.answers(WORDS, "end", hold_after=1)
    with kernel.stream(PROMPT) as stream:
        assert stream.spent == ()
        next(stream.text())
    assert [stream.spent] == calls.rows == attempts.rows == [(ESTIMATE,)]
    assert cost(kernel, stream.spent) == 110


def test_a_call_that_timed_out_is_not_free(kernel, scripted_model, attempts):
    scripted_model.answers(WORDS, hold_after=0)
    with pytest.raises(LLMError, match="timeout") as raised:
        kernel.complete(PROMPT, timeout=0.2)
    assert attempts.rows == [raised.value.spent]
    assert cost(kernel, raised.value) == 100


def test_middleware_and_caller_agree_on_a_failed_call(kernel, scripted_model, calls):
    scripted_model.answers("Not JSON")
    with pytest.raises(LLMError) as raised:
        kernel.complete(PROMPT, output=list[int])
    assert calls.costs == [cost(kernel, raised.value)] == [3 * 18]


def test_a_sum_keeps_the_mark_and_only_a_whole_reported_cost():
    reported = Usage(1, 2, reported_cost=0.25, service_tier="flex")
    assert Usage(0, 0) + reported + reported == Usage(2, 4, reported_cost=0.5, service_tier="flex")
    assert reported + ESTIMATE.usage == Usage(101, 12, service_tier="mixed", estimated=True)
