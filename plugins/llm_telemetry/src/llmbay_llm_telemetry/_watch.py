"""Follow a stream of events with a span, from its start to whichever end it comes to."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

from opentelemetry import context, trace

from llmbay import Delta, Done, Event, LLMError, Result, RouteMoved

from ._attributes import of_reply


class Watch:
    def __init__(self, span: trace.Span, with_content: bool) -> None:
        self.span, self.with_content = span, with_content
        self.reply: Result | None = None
        self.error_type: str | None = None
        self.first_chunk_after: float | None = None
        self._began = time.perf_counter()

    def elapsed(self) -> float:
        return time.perf_counter() - self._began

    async def follow(
        self,
        open_events: Callable[[], AsyncIterator[Event]],
        current: context.Context,
        before_end: Callable[[], None],
    ) -> AsyncIterator[Event]:
        """`current` is attached only while the chain works. Across a yield it would leak."""
        events = None
        try:
            while True:
                token = context.attach(current)
                try:
                    events = events or open_events()
                    event = await anext(events, None)
                finally:
                    context.detach(token)
                if event is None:
                    return
                if self.first_chunk_after is None and isinstance(event, Delta):
                    self.first_chunk_after = self.elapsed()
                elif type(event) is Done:
                    self.reply = event.reply
                yield event
        except BaseException as error:
            self._note(error)
            raise
        finally:
            if self.reply:
                self.span.set_attributes(of_reply(self.reply))
            if (seconds := self.first_chunk_after) is not None:
                self.span.set_attribute("gen_ai.response.time_to_first_chunk", seconds)
            before_end()
            self.span.end()

    def _note(self, error: BaseException) -> None:
        if isinstance(error, RouteMoved):
            self.span.set_attribute("llmbay.route_moved", True)
        elif isinstance(error, (asyncio.CancelledError, GeneratorExit)):
            if self.reply is None:
                self.span.set_attribute("llmbay.cancelled", True)
        else:
            self.error_type = type(error).__qualname__
            if isinstance(error, LLMError):
                self.error_type, self.reply = error.code, error.reply
                if error.status:
                    self.span.set_attribute("http.response.status_code", error.status)
                if error.request_id:
                    self.span.set_attribute("llmbay.request_id", error.request_id)
            self.span.set_attribute("error.type", self.error_type)
            # Messages of errors quote prompts and answers.
            self.span.set_status(trace.StatusCode.ERROR, str(error) if self.with_content else None)
