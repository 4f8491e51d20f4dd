"""The stream of one turn, for async and for blocking callers."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Self

from llmbay import Delta, Done, Event, Kernel, LLMError, Reply, TextDelta

from ._events import StepStarted


class _BaseTurn:
    def __init__(self, restart: bool) -> None:
        self._restart = restart
        self._reply: Reply | None = None
        self._gap = ""
        self._has_text = False

    @property
    def reply(self) -> Reply:
        """The turn's last reply. Raises unless the turn was read to its end."""
        if self._reply is None:
            raise LLMError(
                "The turn did not reach its end, so there is no reply. What had arrived is in "
                "the conversation's messages, and run() carries on.",
                code="truncated",
            )
        return self._reply

    def _seen(self, event: Event) -> Event:
        if type(event) is Done:
            self._reply = event.reply
        return event

    def _text_of(self, event: Event) -> str:
        if self._restart:
            raise ValueError(
                "text() cannot show a Restart, so it would repeat text. "
                "With restart=True, iterate over the turn's events."
            )
        if type(event) is StepStarted and self._has_text:
            self._gap = "\n\n"
        if type(event) is not TextDelta:
            return ""
        text, self._gap, self._has_text = self._gap + event.text, "", True
        return text


class AsyncTurn(_BaseTurn):
    """`Turn` for async code: read it with `async for`, within `async with`."""

    def __init__(self, events: AsyncGenerator[Event], restart: bool) -> None:
        super().__init__(restart)
        self._events = events
        self._reading, self._stop = asyncio.Lock(), asyncio.Timeout(None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        try:
            async with self._reading, asyncio.timeout(None) as self._stop:
                return self._seen(await anext(self._events))
        except TimeoutError:
            if self._stop.expired():
                raise StopAsyncIteration from None
            raise

    async def text(self) -> AsyncIterator[str]:
        """The answer text of every step, with a blank line between steps."""
        async for event in self:
            if text := self._text_of(event):
                yield text

    async def aclose(self) -> None:
        """Interrupt the turn. Another task may call this to stop the reader."""
        if self._reading.locked() and not self._stop.expired():
            self._stop.reschedule(0)
        async with self._reading:
            await self._events.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


class Turn(_BaseTurn):
    """The events of one turn. Leaving its `with` block interrupts the turn."""

    def __init__(self, kernel: Kernel, turn: AsyncTurn, restart: bool) -> None:
        super().__init__(restart)
        # Reading past any other event would ask for approval before the text that explains it is
        # on the screen, and run a tool for a caller who has left at its `ToolStarted`.
        self._events = kernel.iterate(turn._events, lambda event: isinstance(event, (Delta, Done)))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        return self._seen(next(self._events))

    def text(self) -> Iterator[str]:
        """The answer text of every step, with a blank line between steps."""
        return filter(None, map(self._text_of, self))

    def close(self) -> None:
        """Interrupt the turn. Another thread may call this to stop the reader."""
        self._events.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
