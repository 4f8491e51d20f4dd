"""The `fit` middleware: fit the calls that ask for it, and compare counts with usage."""

import asyncio
import functools
import operator
from collections.abc import AsyncIterator

from llmbay import (
    Done,
    Event,
    Host,
    LLMError,
    Message,
    Middleware,
    Next,
    Params,
    Record,
    Reply,
    Request,
    Section,
    Usage,
    hookimpl,
)

from ._counting.counter import Counter, estimate
from ._fitting.budget import Fitting, fitting_for
from ._fitting.fitted import Cutter, Fitted
from ._fitting.summaries import SummaryStore, summary_of
from ._meter import Meter, tokenizer_of
from ._settings import SECTION

_WORST_UNDERCOUNT = 3  # A request this many times below its budget needs no vocabulary.


class Tokens:
    """The plugin that fits calls to a window, and corrects counts by the server's usage."""

    @hookimpl
    def llmbay_settings(self) -> Section:
        return SECTION

    @hookimpl
    def llmbay_lifespan(self, host: Host) -> None:
        self._host, self.meter = host, Meter(host)

    @hookimpl
    def llmbay_middleware(self) -> list[Middleware]:
        def run(request: Request, call_next: Next) -> AsyncIterator[Event]:
            fitting = fitting_for(self._host, request.context)
            if fitting is None and request.model not in self.meter.tracked:
                return call_next(request)
            return _Attempt(self._host, self.meter, request, call_next).run(fitting)

        return [Middleware("fit", run, phase="fit")]


class _Attempt:
    def __init__(self, host: Host, meter: Meter, request: Request, call_next: Next) -> None:
        self._host, self._meter, self._request, self._call_next = host, meter, request, call_next
        self._corrections = meter.corrections(request.model, request.route)
        self._counter: Counter = meter.loaded_counter(request.route, request.model_id)
        self._spent_on_summaries: list[Usage] = []

    async def run(self, fitting: Fitting | None) -> AsyncIterator[Event]:
        request, records = self._request, []
        fitted = await self._fit(fitting) if fitting else None
        if fitted:
            params = request.params.model_copy(update={"max_tokens": fitted.max_tokens})
            request = request.replace(messages=tuple(fitted.messages), params=params)
            if fitted.cuts:
                records.append(self._record(fitted))
        try:
            async for event in self._call_next(request):
                if type(event) is Done:
                    counted = self._counter.total(request)
                    self._corrections.note_usage(request, self._counter, counted, event.reply)
                    if fitted and fitting and fitting.scale < 1:
                        self._corrections.note_tighter_fit(fitted.budget)
                    if records:
                        event = Done(self._annotated(event.reply, records))
                yield event
        except LLMError as error:
            if fitting and error.code == "context_overflow":
                self._corrections.note_overflow(error)
            raise

    async def _fit(self, fitting: Fitting) -> Fitted | None:
        meter, request, route = self._meter, self._request, self._request.route
        budget, name = meter.budget(request, route, fitting), tokenizer_of(route, request.model_id)
        tight = fitting.scale < 1 or (budget and estimate(request) * _WORST_UNDERCOUNT > budget)

        def with_vocabulary() -> Cutter | None:
            self._counter = meter.load(name, request.model_id, strict=False)[0]
            return meter.cutter(request, route, fitting, self._counter)

        if name and tight:
            cutter = await asyncio.to_thread(with_vocabulary)
        else:
            cutter = meter.cutter(request, route, fitting, self._counter)
        store = request.context.get(SummaryStore, meter.summaries)
        return cutter.finish(await summary_of(cutter, self._ask, store)) if cutter else None

    async def _ask(self, prompt: Message, max_tokens: int | None) -> Reply:
        asked = self._request
        params = asked.route.params(asked.model_id, Params(max_tokens=max_tokens))
        request = asked.replace(
            messages=(prompt,), tools=(), output=None, params=params, appended=0
        )
        (done,) = [event async for event in self._call_next(request) if type(event) is Done]
        reply: Reply = done.reply
        if reply.usage and not reply.cached:
            self._spent_on_summaries.append(reply.usage)
        return reply

    def _record(self, fitted: Fitted) -> Record:
        model = self._request.model
        return self._host.record(
            "fit",
            f"Fitted to {model}: {fitted}.",
            model=model,
            tokens=fitted.tokens,
            budget=fitted.budget,
            cuts=[(cut.action, cut.positions.start, cut.positions.stop) for cut in fitted.cuts],
        )

    def _annotated(self, reply: Reply, records: list[Record]) -> Reply:
        usage = reply.usage and functools.reduce(
            operator.add, self._spent_on_summaries, reply.usage
        )
        return reply.replace(records=(*reply.records, *records), usage=usage)
