"""The stream that a caller reads. `complete` reads the same one to its end."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any, Self

from ._blocking import BlockingIterator
from ._blocks import Reasoning, Text
from ._chain import Chain
from ._errors import LLMError
from ._events import Done, Event, ReasoningDelta, Restart, TextDelta
from ._messages import Message
from ._reply import Reply
from ._request import Request

if TYPE_CHECKING:
    from ._kernel import AsyncKernel


class Progress:
    """Runs the chain, and remembers how far it got."""

    __slots__ = (
        "_ending",
        "_kernel",
        "_reader",
        "_reasoning",
        "_stopped",
        "_text",
        "as_text",
        "request",
    )

    def __init__(self, kernel: AsyncKernel, request: Request) -> None:
        # The kernel and not just its host: one that nobody refers to closes itself.
        self.request, self._kernel = request, kernel
        self.as_text = False
        """While this is set, `events` gives only the answer's text, as strings."""
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._ending: Reply | LLMError | None = None
        self._reader: asyncio.Task[object] | None = None
        self._stopped: asyncio.Event | None = None

    async def events(self) -> AsyncGenerator[Any, None]:
        chain, done, loop = Chain(self._kernel.host), None, asyncio.get_running_loop()
        self._reader = asyncio.current_task(loop)
        try:
            async for event in chain.run(self.request):
                if type(event) is TextDelta:
                    self._text.append(event.text)
                elif type(event) is ReasoningDelta:
                    self._reasoning.append(event.text)
                elif type(event) is Restart:
                    self._text, self._reasoning = [], []
                elif type(event) is Done:
                    done = event  # held, so that a caller who leaves at Done cuts nobody short
                    continue
                if not self.as_text:
                    yield event
                elif type(event) is TextDelta:
                    yield event.text
                self._reader = asyncio.current_task(loop)
            if done is None:
                raise LLMError("A middleware ended the call without passing Done on.", "truncated")
        except LLMError as error:
            error.partial, error.spent, self._ending = self.partial(), tuple(chain.spent), error
            raise
        except asyncio.CancelledError:
            if not (self._stopped and self._reader) or self._reader.uncancel():
                raise
            return
        finally:
            try:
                await chain.aclose()
            finally:
                if self._stopped:
                    self._stopped.set()
        self._ending = done.reply.replace(spent=tuple(chain.spent))
        if not self.as_text:
            yield Done(self._ending)

    async def stop_reader(self) -> None:
        """End `events` while another task is waiting in it. That task itself goes on."""
        if self._stopped is None and self._reader:
            self._stopped = asyncio.Event()
            self._reader.cancel()
        if self._stopped:
            await self._stopped.wait()

    def partial(self) -> Message:
        blocks = Reasoning("".join(self._reasoning)), Text("".join(self._text))
        unfinished = not isinstance(self._ending, Reply)
        return Message(
            "assistant", tuple(b for b in blocks if b.text), self.request.model, unfinished
        )

    def reply(self) -> Reply:
        if isinstance(self._ending, Reply):
            return self._ending
        raise self._ending or LLMError(
            "The stream was not read to its end, so there is no reply. "
            "What had arrived is in stream.partial.",
            code="truncated",
        )


class _BaseStream:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    @property
    def reply(self) -> Reply:
        """The whole, checked reply. Raises unless the stream was read to its end."""
        return self._progress.reply()

    @property
    def partial(self) -> Message:
        """The text and reasoning that have arrived, readable however the stream ended."""
        return self._progress.partial()

    def _refuse_text_if_restartable(self) -> None:
        if self._progress.request.restartable:
            raise ValueError(
                "text() cannot show a Restart, so it would repeat text. "
                "With restart=True, iterate over the stream's events."
            )


class AsyncStream(_BaseStream):
    def __init__(self, progress: Progress) -> None:
        super().__init__(progress)
        # Text is what most callers read, so that is what needs no generator of its own.
        self._events, progress.as_text = progress.events(), True

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        was, self._progress.as_text = self._progress.as_text, False
        try:
            event: Event = await anext(self._events)
        finally:
            self._progress.as_text = was
        return event

    def text(self) -> AsyncIterator[str]:
        self._refuse_text_if_restartable()
        return self._events

    async def aclose(self) -> None:
        """Close the connection now. Another task may call this to stop the reader."""
        if self._events.ag_running:  # type: ignore[attr-defined]
            await self._progress.stop_reader()
        await self._events.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


class Stream(_BaseStream):
    def __init__(self, progress: Progress, events: BlockingIterator[Event]) -> None:
        super().__init__(progress)
        self._events = events

    def __iter__(self) -> Iterator[Event]:
        return self._events

    def __next__(self) -> Event:
        return next(self._events)

    def text(self) -> Iterator[str]:
        self._refuse_text_if_restartable()
        return (event.text for event in self._events if type(event) is TextDelta)

    def close(self) -> None:
        """Close the connection now. Another thread may call this to stop the reader."""
        self._events.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._events.close()
