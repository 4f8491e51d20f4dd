"""The streams that callers read."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, Self

from ._blocking.iterator import BlockingIterator
from ._chat.events import TextDelta
from ._chat.messages import Message
from ._chat.reply import Reply
from ._chat.state import CallState
from ._core.results import Done, Event, Restart, Spent
from ._tools.output import Output


class _BaseStream:
    def __init__(self, state: CallState) -> None:
        self._state = state

    @property
    def reply(self) -> Reply:
        """The whole, checked reply. Raises unless the stream was read to its end."""
        return self._state.reply()

    @property
    def partial(self) -> Message:
        """The text and reasoning that have arrived, readable however the stream ended."""
        return self._state.partial()

    @property
    def spent(self) -> tuple[Spent, ...]:
        """The billed attempts so far, readable however the stream ended."""
        return self._state.chain.spent

    def _refuse_text_if_restartable(self) -> None:
        if self._state.request.restartable:
            raise ValueError(
                "text() cannot show a Restart, so it would repeat text. "
                "With restart=True, iterate over the stream's events."
            )

    def _growing_output(self) -> _GrowingOutput:
        if self._state.request.output is None:
            raise ValueError("outputs() needs output= on the call. For plain text, use text().")
        return _GrowingOutput(self._state.request.output)


class _GrowingOutput:
    def __init__(self, output: Output) -> None:
        self._output, self._json = output, output.growing()

    def after(self, event: Event) -> list[Any]:
        """The snapshot that this event brings, if it brings one."""
        if type(event) is TextDelta:
            return self._json.add(event.text)
        if type(event) is Restart:
            self._json = self._output.growing()
        return self._json.flush() if type(event) is Done else []


class AsyncStream(_BaseStream):
    """`Stream` for async code: read it with `async for`, within `async with`."""

    def __init__(self, state: CallState) -> None:
        super().__init__(state)
        # Text is what most callers read, so that is what needs no generator of its own.
        self._events, state.as_text = state.events(), True

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        was, self._state.as_text = self._state.as_text, False
        try:
            event: Event = await anext(self._events)
        finally:
            self._state.as_text = was
        return event

    def text(self) -> AsyncIterator[str]:
        """The answer's text, piece by piece."""
        self._refuse_text_if_restartable()
        return self._events

    def outputs(self) -> AsyncIterator[Any]:
        """The JSON for `output=` as it grows, unchecked. The checked value is on the reply."""
        growing = self._growing_output()
        return (snapshot async for event in self for snapshot in growing.after(event))

    async def aclose(self) -> None:
        """Close the connection now. Another task may call this to stop the reader."""
        if self._events.ag_running:  # type: ignore[attr-defined]
            await self._state.stop_reader()
        await self._events.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


class Stream(_BaseStream):
    """An answer as it arrives. Iterate it for events. Leaving its `with` block closes it."""

    def __init__(self, state: CallState, events: BlockingIterator[Event]) -> None:
        super().__init__(state)
        self._events = events

    def __iter__(self) -> Iterator[Event]:
        return self._events

    def __next__(self) -> Event:
        return next(self._events)

    def text(self) -> Iterator[str]:
        """The answer's text, piece by piece."""
        self._refuse_text_if_restartable()
        return (event.text for event in self._events if type(event) is TextDelta)

    def outputs(self) -> Iterator[Any]:
        """The JSON for `output=` as it grows, unchecked. The checked value is on the reply."""
        growing = self._growing_output()
        return (snapshot for event in self._events for snapshot in growing.after(event))

    def close(self) -> None:
        """Close the connection now. Another thread, or a signal handler, may call this."""
        self._events.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._events.close()
