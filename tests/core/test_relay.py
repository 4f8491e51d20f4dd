"""Middleware that leaves the chain in the middle of a stream."""

import gc
from contextlib import aclosing
from functools import partial

import pytest

from llmbay import Done, LLMError, Middleware, Relay, TextDelta
from llmbay_llm_retry import Retry


class First:
    def __init__(self):
        self.seen, self.closed = [], False

    def llmbay_middleware(self):
        return [Middleware("first", partial(Relay, self.run))]

    async def run(self, relay, request, call_next):
        events = call_next(request)
        try:
            async for event in events:
                self.seen.append(event)
                relay.hand_over(events)
                yield event
        finally:
            self.closed = True


class Around:
    def __init__(self, run, **placing):
        self.middleware = Middleware("around", run, **placing)

    def llmbay_middleware(self):
        return [self.middleware]


def test_the_caller_and_other_middleware_still_get_every_event(make, model):
    first, seen = First(), []

    async def watch(request, call_next):
        async for event in call_next(request):
            seen.append(type(event))
            yield event

    model.answers("L", "i", "ma")
    stream = make(first, Retry, Around(watch, outside=["first"])).stream("Hi")
    assert (list(stream.text()), stream.reply.text) == (["L", "i", "ma"], "Lima")
    assert seen == [TextDelta, TextDelta, TextDelta, Done]
    assert (first.seen, first.closed) == ([TextDelta("L")], True)


def test_a_cut_stream_still_fails_and_names_its_model(make, model):
    model.answers("L", "i", "ma", cut_after=2)
    with pytest.raises(LLMError) as caught:
        list(make(First, Retry).stream("Hi"))
    error = caught.value
    assert (error.code, error.model, error.partial.text) == ("truncated", "scripted/m", "Li")


def test_a_late_error_of_attempt_middleware_names_its_model(make, model):
    async def censor(request, call_next):
        async for event in call_next(request):
            if event == TextDelta("ma"):
                raise LLMError("No.", "content_filter")
            yield event

    model.answers("L", "i", "ma")
    with pytest.raises(LLMError) as caught:
        list(make(Retry, Around(censor, stage="attempt")).stream("Hi"))
    assert caught.value.model == "scripted/m"


def test_a_stream_that_was_retried_lists_its_failures(make, model):
    model.fails("server").answers("L", "i", "ma")
    *_, done = make(Retry, retry={"initial_delay": 0}).stream("Hi")
    assert [attempt.code for attempt in done.reply.failed_attempts] == ["server"]


def test_a_closed_relay_gives_nothing_more(make, model):
    async def impatient(request, call_next):
        async with aclosing(call_next(request)) as events:
            yield await anext(events)
        yield await anext(events, "nothing")

    model.answers("L", "i", "ma")
    stream = make(First, Around(impatient, outside=["first"])).stream("Hi")
    assert (next(stream), next(stream)) == (TextDelta("L"), "nothing")


def test_a_call_that_retries_for_long_does_not_grow(make, model):
    relays = []

    def count(request, call_next):
        if len(model.requests) == 300:
            gc.collect()
            relays.extend(found for found in gc.get_objects() if isinstance(found, Relay))
        return call_next(request)

    for _ in range(300):
        model.answers("Qui", "to", cut_after=1)
    model.answers("Lima")
    policy = {"initial_delay": 0, "max_retries": "unlimited"}
    assert make(Retry, Around(count, stage="attempt"), retry=policy).complete("Hi").text == "Lima"
    assert 0 < len(relays) < 100
