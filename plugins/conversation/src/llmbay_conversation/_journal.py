"""The append-only journal, and its form in memory. `history` changes only through its entries.

The plain methods may block on a store, and are for a caller's or a tool's own thread. The async
ones are for a turn, and never hold up the event loop.
"""

import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager

from ._entries import Entry, Nested
from ._errors import ConversationBusy
from ._history import History, OpenCalls

Decide = Callable[[History], Sequence[Entry]]


class Journal:
    """Any thread may write. Only the holder of `driving` or `turn` may take steps."""

    def __init__(self) -> None:
        self.history = History()
        self.overdue: dict[str, Future[object]] = {}
        """By its tool's name, the thread of a call that ran out of time. Nothing can stop one."""
        self._entries: list[tuple[float, Entry]] = []
        self._lock, self._driver = threading.RLock(), threading.Lock()

    def update(self, decide: Decide) -> None:
        """Add the entries that `decide` gives for the history, with nobody else's in between."""
        with self._lock:
            for entry in decide(self.history):
                self._entries.append((time.time(), entry))
                self.history.apply(entry)

    def write(self, *entries: Entry) -> None:
        self.update(lambda history: entries)

    def writer_for_this_turn(self) -> Callable[[Entry], None]:
        """`write` for a thread that may outlive the turn."""
        return self.write

    def entries(self) -> list[tuple[float, Entry]]:
        return self._entries.copy()

    @contextmanager
    def current(self) -> Iterator[History]:
        """The history, up to date and held still."""
        with self._lock:
            yield self.history

    @contextmanager
    def driving(self) -> Iterator[None]:
        if not self._driver.acquire(blocking=False):
            raise ConversationBusy(
                "This conversation is in the middle of a turn. Wait for that to end, or close "
                "its stream.",
                code="invalid_request",
            )
        try:
            yield
        finally:
            self._driver.release()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """`driving` for async code."""
        with self.driving():
            yield

    async def aupdate(self, decide: Decide) -> None:
        self.update(decide)

    async def append(self, *entries: Entry) -> None:
        await self.aupdate(lambda history: entries)

    def append_soon(self, entry: Entry) -> None:
        """`append` without the wait, for an entry that nothing depends on."""
        self.write(entry)

    async def refresh(self) -> None:
        """Take in what others have written."""


class NestedJournal(Journal):
    """The journal of a conversation that runs as a tool: entries within those of its caller."""

    def __init__(self, outer: Journal, calls: OpenCalls, position: int) -> None:
        super().__init__()
        self._outer, self._step, self._position = outer, calls.step, position
        self.history = calls.nested.setdefault(position, History(outer.history))
        self.overdue = outer.overdue

    def update(self, decide: Decide) -> None:
        self._outer.update(self._within(decide))

    def writer_for_this_turn(self) -> Callable[[Entry], None]:
        write = self._outer.writer_for_this_turn()
        return lambda entry: write(self._nested(entry))

    async def aupdate(self, decide: Decide) -> None:
        await self._outer.aupdate(self._within(decide))

    def append_soon(self, entry: Entry) -> None:
        self._outer.append_soon(self._nested(entry))

    def _within(self, decide: Decide) -> Decide:
        return lambda outer: [self._nested(entry) for entry in decide(self.history)]

    def _nested(self, entry: Entry) -> Nested:
        return Nested(self._step, self._position, entry)
