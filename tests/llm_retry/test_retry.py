import asyncio
import time

import pytest

from llmbay import LLMError, Restart, SettingsError, TextDelta
from llmbay_llm_retry import Ledger, Retry


@pytest.fixture
def retrying(make, observer):
    return lambda **policy: make(
        Retry, observer, scripted={"retry": {"initial_delay": 0.001} | policy}
    )


@pytest.mark.parametrize(
    "code", ["rate_limit", "server", "timeout", "connection", "truncated", "empty_response"]
)
def test_what_may_pass_is_retried_and_listed_on_the_reply(retrying, model, code):
    model.fails(code).answers("Lima")
    reply = retrying().complete("Hi")
    assert (reply.text, [attempt.code for attempt in reply.failed_attempts]) == ("Lima", [code])


@pytest.mark.parametrize(
    "code", ["auth", "quota", "context_overflow", "invalid_request", "bad_response"]
)
def test_what_will_not_pass_is_not_retried(retrying, model, code):
    model.fails(code).answers("Lima")
    with pytest.raises(LLMError):
        retrying().complete("Hi")
    assert len(model.requests) == 1


def test_delays_double_with_jitter_up_to_the_cap_and_the_count(retrying, model, observer):
    model.fails("server")
    with pytest.raises(LLMError) as caught:
        retrying(max_retries=4, max_delay=0.004).complete("Hi")
    delays = [record.data["delay"] for record in observer.of("retry")]
    assert all(
        0.75 <= got * 1000 / full < 1 for got, full in zip(delays, [1, 2, 4, 4], strict=True)
    )
    assert (len(model.requests), len(caught.value.failed_attempts)) == (5, 4)


def test_a_hint_is_obeyed_even_above_the_cap(retrying, model):
    model.fails("rate_limit", retry_after=0.1).answers("Lima")
    kernel, began = retrying(max_delay=0.001), time.monotonic()
    kernel.complete("Hi")
    assert time.monotonic() - began >= 0.1


def test_a_hint_beyond_the_deadline_fails_at_once_with_the_hint(retrying, model):
    model.fails("rate_limit", retry_after=86400)
    with pytest.raises(LLMError) as caught:
        retrying().complete("Hi")
    assert (caught.value.retry_after, len(model.requests)) == (86400, 1)


def test_unlimited_retries_go_on_until_the_deadline(retrying, model):
    for _ in range(150):
        model.fails("server")
    model.answers("Lima").fails("server")
    assert retrying(max_retries="unlimited", max_delay=0).complete("Hi").text == "Lima"
    with pytest.raises(LLMError):
        retrying(max_retries="unlimited", deadline=0.05).complete("Hi")


def test_an_empty_count_does_not_mean_unlimited(retrying):
    with pytest.raises(SettingsError, match=r"scripted\.retry\.max_retries.*unlimited"):
        retrying(max_retries=None).status()


def test_a_route_overrides_the_general_policy_by_the_field(make, model, observer):
    model.fails("server")
    general = {"max_retries": 9, "initial_delay": 0}
    with pytest.raises(LLMError):
        make(Retry, observer, retry=general, scripted={"retry": {"max_retries": 1}}).complete("Hi")
    assert [record.data["delay"] for record in observer.of("retry")] == [0]


def test_text_is_never_given_twice_unless_a_restart_was_asked_for(retrying, model):
    kernel = retrying()
    model.answers("Qui", "to", cut_after=1).answers("Lima")
    assert kernel.complete("Hi").text == "Lima"

    model.answers("Qui", "to", cut_after=1).answers("Lima")
    first, restart, second, done = kernel.stream("Hi", restart=True)
    assert (first, type(restart), second) == (TextDelta("Qui"), Restart, TextDelta("Lima"))
    assert done.reply.text == "Lima"

    model.fails("server").answers("Qui", "to", cut_after=1).answers("Lima")
    with pytest.raises(LLMError) as caught:
        list(kernel.stream("Hi"))
    assert (caught.value.code, caught.value.partial.text) == ("truncated", "Qui")

    with pytest.raises(ValueError, match="Restart"):
        kernel.stream("Hi", restart=True).text()


def test_a_retry_is_spent_before_its_wait_and_stays_spent(retrying, model):
    class Crashing(Ledger):
        async def append(self, retried):
            await super().append(retried)
            raise asyncio.CancelledError

    ledger, kernel = Crashing(), retrying(max_retries=1)
    model.fails("server")
    with pytest.raises(asyncio.CancelledError):
        kernel.complete("Hi", context=[ledger])
    with pytest.raises(LLMError):
        kernel.complete("Hi", context=[ledger])
    assert len(model.requests) == 2
