"""One file's last good content, and when a change to it may be believed.

A file that is half written, emptied, deleted or malformed never replaces good content.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from ._disk import PATIENCE, FileError, Stamp, StillOpen, read_whole, stamp_of

T = TypeVar("T")

# Seconds. A script may write in several steps, so a file must lie still before it is read.
_REST_AFTER_RENAME = 0.01
_REST_AFTER_WRITE = 0.12
_LONGEST_UNREST = 0.3
_COARSEST_TIMESTAMP = 2.0
_GLANCE = 0.01
_NEVER = float("inf")


class Reading(NamedTuple, Generic[T]):
    value: T | None
    """The last good content, or None if the file has never had any."""
    fault: str | None
    """Why that is not what the file holds now."""


@dataclass
class _Change:
    stamp: Stamp
    noticed: float
    due: float
    by_rename: bool = False


class WatchedFile(Generic[T]):
    """`parse` returns None for text that says nothing, and raises `FileError` for bad text.

    A file that only loses its last lines, in place, may be an edit or a dead writer's remains.
    It is refused if `too_much_lost(before, after)`.
    """

    def __init__(
        self,
        path: Path,
        parse: Callable[[str], T | None],
        changed: Callable[[Reading[T]], object] = lambda reading: None,
        *,
        private: bool = False,
        too_much_lost: Callable[[T, T], bool] = lambda before, after: False,
    ) -> None:
        self.path = path
        self.reading: Reading[T] = Reading(None, None)
        self.has_writer = False
        """Set by the watcher from a write until its close, which it sees even without a lease."""
        self.made_in_place: bool | None = None
        """Set by the watcher, whose events tell a new file from one renamed into place."""
        self._name, self._parse, self._changed, self._private = str(path), parse, changed, private
        self._too_much_lost = too_much_lost
        self._stamp: Stamp = None
        self._good_text = ""
        self._change: _Change | None = None
        self._known_at = self._doubt_at = -_NEVER
        self._lock = threading.RLock()

    def after_fork(self) -> None:
        self._lock, self.has_writer, self.made_in_place = threading.RLock(), False, None

    def is_current(self) -> bool:
        """Whether `reading` is of the file as it is now. It costs one `stat`."""
        return stamp_of(self._name) == self._stamp and time.monotonic() < self._doubt_at

    def read_now(self) -> None:
        """Read without waiting for the file to lie still: the caller says that it is saved."""
        for pause in self._pauses(at_once=True):
            time.sleep(pause)

    async def catch_up(self) -> None:
        """Return when every save that was made before this call has been read."""
        for pause in self._pauses(at_once=False):
            await asyncio.sleep(pause)

    def _pauses(self, at_once: bool) -> Iterator[float]:
        began = time.monotonic()
        while (pause := self.look(at_once)) is not None and self._known_at < began:
            yield pause

    def look(self, at_once: bool = False) -> float | None:
        """Read the file if it has changed and settled; if it has yet to, say when to look again."""
        if not self._lock.acquire(blocking=False):
            return _GLANCE
        try:
            now = time.monotonic()
            if at_once or not self.is_current():
                change = self._follow(stamp_of(self._name), now)
                if (now < change.due and not at_once) or not self._read(change, now):
                    return self._bide(change, now)
            self._known_at = now
            return None
        finally:
            self._lock.release()

    def _bide(self, change: _Change, now: float) -> float:
        if now < change.noticed + PATIENCE:
            return change.due - now if now < change.due else _GLANCE
        self._report(Reading(self.reading.value, str(StillOpen(self.path))))
        self._known_at = now  # which lets those who wait go on
        return _REST_AFTER_WRITE

    def _follow(self, stamp: Stamp, now: float) -> _Change:
        change = self._change
        earlier = change.stamp if change else self._stamp
        renamed = stamp and not _same_file(stamp, earlier) and not self._written_here(stamp)
        if change is None:
            rest = _REST_AFTER_RENAME if renamed else _REST_AFTER_WRITE
            settled = self._known_at == -_NEVER or stamp == earlier
            change = self._change = _Change(stamp, now, now if settled else now + rest)
            change.by_rename = bool(renamed) and not settled
            self._doubt_at = -_NEVER  # until it is read, even if the old stamp comes back
        elif change.by_rename and self.made_in_place:  # the event came just after the first look
            change.by_rename, change.due = False, now + _REST_AFTER_WRITE
        elif stamp != earlier and not renamed:
            # A file that is saved over and over must still get through, unless it is growing.
            growing = stamp and earlier and stamp[1] > earlier[1]
            if growing or now < change.noticed + _LONGEST_UNREST:
                change.due = now + _REST_AFTER_WRITE
        change.stamp = stamp
        return change

    def _written_here(self, stamp: tuple[int, ...]) -> bool:
        """With no events to go by: a rename moves the time of change past the time of writing."""
        return stamp[2] == stamp[3] if self.made_in_place is None else self.made_in_place

    def _read(self, change: _Change, now: float) -> bool:
        """False if a writer is in the way."""
        try:
            text = read_whole(self.path, self._private, self.has_writer)
            after = stamp_of(self._name)
            if after != change.stamp and _same_file(after, change.stamp):
                return False
            self._report(Reading(self._interpret(text, _same_file(after, self._stamp)), None))
        except StillOpen:
            return False
        except FileError as error:
            self._report(Reading(self.reading.value, str(error)))
        # A second write within the same tick of the file system's clock leaves the same stamp.
        certain = not change.stamp or time.time() - change.stamp[3] / 1e9 > _COARSEST_TIMESTAMP
        self._doubt_at = _NEVER if certain else now + _COARSEST_TIMESTAMP
        self._stamp, self._change = change.stamp, None
        return True

    def _interpret(self, text: str | None, in_place: bool) -> T | None:
        good, before = self._good_text, self.reading.value
        if text == good:
            return before
        value = None if text is None else self._parse(text)
        if text is None or value is None:
            if before is None:
                return None
            state = "is gone" if text is None else "is empty"
            raise FileError(
                f"{self.path}: {state}; restore it, or write {{}} in it to mean nothing"
            )
        if before is not None and good.startswith(text):
            mid_line = good[-1] == "\n" != text[-1] and good[len(text)].strip()
            if mid_line or (in_place and self._too_much_lost(before, value)):
                raise FileError(
                    f"{self.path}: looks cut short, as if its writer had died; restore the rest "
                    "or, if it is meant to end there, add a last line such as `# end`"
                )
        self._good_text = text
        return value

    def _report(self, reading: Reading[T]) -> None:
        if reading.value is not self.reading.value or reading.fault != self.reading.fault:
            self.reading = reading
            self._changed(reading)


def _same_file(one: Stamp, other: Stamp) -> bool:
    return one is not None and other is not None and one[0] == other[0]
