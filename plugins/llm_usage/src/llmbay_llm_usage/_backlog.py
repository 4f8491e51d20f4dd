"""The rows that are still to be written. Past its bound, attempts are only counted."""

import itertools
import os
import threading
import time
from collections import deque

from ._tables import Attempt

MOST_QUEUED = 100_000  # rows
BATCH = 500  # rows


class Backlog:
    """Any thread adds, and one takes."""

    def __init__(self) -> None:
        self._prefix, self._numbers = os.urandom(8).hex(), itertools.count()
        self._rows: deque[Attempt] = deque()
        self._batch: list[Attempt] = []
        # Reentrant, because the garbage collector may end an abandoned stream at any point.
        self._counting = threading.RLock()
        self.dropped = 0

    def new_id(self) -> str:
        return f"{self._prefix}-{next(self._numbers):010x}"

    def add(self, attempt: Attempt) -> None:
        # A capped tenant's row is never dropped. While rows cannot be written, it gets no more.
        if attempt.hold or len(self._rows) < MOST_QUEUED:
            self._rows.append(attempt)
        else:
            with self._counting:
                self.dropped += 1

    def __len__(self) -> int:
        return len(self._rows) + len(self._batch) + self.dropped

    def next_batch(self) -> list[Attempt]:
        """The same until it is `written`, since a write that seemed to fail may have been kept."""
        if not self._batch:
            self._batch = [self._rows.popleft() for _ in range(min(BATCH, len(self._rows)))]
            if count := self.dropped:
                self._batch.append(Attempt(self.new_id(), time.time(), count=count))
                with self._counting:
                    self.dropped -= count
        return self._batch

    def written(self) -> None:
        self._batch = []
