"""Count the calls in flight, leaving out streams that nobody is reading.

The reader of a stream may itself be waiting for a slot, so counting those could deadlock.
"""

import asyncio
import contextlib
import time

from ._queue import HEARTBEAT

UNREAD_AFTER = 3.0  # seconds


class Slot:
    def __init__(self) -> None:
        self.with_reader = False
        """An event was handed out, and the next has not been asked for."""
        self.silent_since: float | None = None
        self._loop = asyncio.get_running_loop()

    def is_unread(self, now: float) -> bool:
        """Asks for a sign of life, which a call gives however long its server takes."""
        if (since := self.silent_since) is not None:
            return now - since > UNREAD_AFTER
        self.silent_since = now
        with contextlib.suppress(RuntimeError):  # its loop has closed
            self._loop.call_soon_threadsafe(self._answer)
        return False

    def _answer(self) -> None:
        if not self.with_reader:
            self.silent_since = None


class Slots:
    def __init__(self) -> None:
        self.taken: set[Slot] = set()
        self.unread: set[Slot] = set()
        self._checked = 0.0

    def are_full(self, concurrency: int | None) -> bool:
        if concurrency is None or len(self.taken) < concurrency:
            return False
        now = time.monotonic()
        if now - self._checked > HEARTBEAT:
            self._checked = now
            self.unread = {slot for slot in self.taken.copy() if slot.is_unread(now)}
        return len(self.taken) - len(self.unread & self.taken) >= concurrency
