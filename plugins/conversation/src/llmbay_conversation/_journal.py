"""The append-only journal, and its form in memory. `history` changes only through `append`."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ._entries import Entry
from ._errors import ConversationBusy
from ._history import History


class Journal:
    """Any thread may append. Only the holder of `driving` may take steps."""

    def __init__(self) -> None:
        self.history = History()
        self._entries: list[tuple[float, Entry]] = []
        self._lock, self._driver = threading.RLock(), threading.Lock()

    def append(self, *entries: Entry) -> None:
        with self._lock:
            for entry in entries:
                self._entries.append((time.time(), entry))
                self.history.apply(entry)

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
