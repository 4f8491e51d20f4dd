"""One file's last good content, and when a change to it may be believed.

A file that is half written or malformed never replaces good content. Nor does one that is emptied
or deleted, unless it stays so for `cleared_after` seconds.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from math import inf
from pathlib import Path
from typing import NamedTuple

from ._disk import (
    PATIENCE,
    FileError,
    Stamp,
    StillOpen,
    Unreadable,
    read_whole,
    stamp_of,
    unchanged_for,
)

# Seconds.
_REST = 0.12  # A script may write in several steps, so a file must lie still before it is read.
_LONGEST_UNREST = 0.3
_COARSEST_TIMESTAMP = 2.0
_GLANCE = 0.01

# Not the thread's identity, because a blocking call from within `changed` runs on another thread.
_within: ContextVar[tuple[object, ...]] = ContextVar("llmbay_file_reports", default=())


class Reading[T](NamedTuple):
    value: T | None
    """The last good content, or None if the file has never had any or has been cleared."""
    fault: str | None
    """Why that is not what the file holds now."""


class _Validity(NamedTuple):
    """When a reading is current. It is one value, so that it can be consulted without a lock."""

    stamp: Stamp = None
    until: float = -inf
    report: object = None
    """Stands for the run of `changed` that is under way, if there is one."""


class WatchedFile[T]:
    """`parse` returns None for text that says nothing, and raises `FileError` for bad text."""

    def __init__(
        self,
        path: Path,
        parse: Callable[[str], T | None],
        changed: Callable[[Reading[T]], object] = lambda reading: None,
        *,
        private: bool = False,
        cleared_after: float | None = None,
    ) -> None:
        self.path = path
        self.reading: Reading[T] = Reading(None, None)
        self._reported: Reading[T] | None = self.reading
        """None if `changed` was interrupted, as by Ctrl-C, and so has to run again."""
        self._name, self._parse, self._changed, self._private = str(path), parse, changed, private
        self._cleared_after = inf if cleared_after is None else cleared_after
        self._good_text = ""
        self._validity = _Validity()
        self._last_seen = self._last_read = stamp_of(path)
        self._settles_at = self._caught_up_at = -inf
        self._unread_since = self._blank_since = inf
        self._lock = threading.RLock()

    def after_fork(self) -> None:
        self._lock, self._validity = threading.RLock(), _Validity()

    def is_current(self) -> bool:
        """Whether the file as it is now has been through `changed`. It costs one `stat`.

        While `changed` runs, that holds only for the code that it calls.
        """
        stamp, valid = stamp_of(self._name), self._validity
        return (
            stamp == valid.stamp
            and time.monotonic() < valid.until
            and valid.report in (None, *_within.get())
        )

    def read_now(self) -> None:
        """Read without waiting for the file to lie still: the caller says that it is saved."""
        for pause in self._pauses(at_once=True):
            time.sleep(pause)

    async def catch_up(self) -> None:
        """Return when every save that was made before this call has been through `changed`."""
        for pause in self._pauses(at_once=False):
            await asyncio.sleep(pause)

    def _pauses(self, at_once: bool) -> Iterator[float]:
        began = time.monotonic()
        while (pause := self.look(at_once)) is not None and self._caught_up_at <= began:
            yield pause

    def look(self, at_once: bool = False) -> float | None:
        """Read the file if it has changed and settled; if it has yet to, say when to look again."""
        if not self._lock.acquire(blocking=False):
            return None if self._validity.report in _within.get() else _GLANCE
        try:
            now, inside_changed = time.monotonic(), self._validity.report is not None
            if inside_changed:
                return None
            if at_once or not self.is_current():
                stamp = self._notice(now)
                if not self._read(stamp, now, at_once):
                    return max(self._settles_at - now, _GLANCE)
            self._caught_up_at = now
            return None
        finally:
            self._lock.release()

    def _notice(self, now: float) -> Stamp:
        stamp, earlier = stamp_of(self._name), self._last_seen
        self._unread_since = min(self._unread_since, now)
        if stamp != earlier:
            self._last_seen, self._validity = stamp, _Validity()
            saved_at = now - unchanged_for(self.path)  # It may be found long afterwards.
            if now > self._settles_at + PATIENCE:  # This is a new save, not more of the last one.
                self._unread_since = saved_at
            # A file that is saved over and over must still get through, unless it is growing.
            growing = stamp and earlier and _same_file(stamp, earlier) and stamp[1] > earlier[1]
            if _was_moved_into_place(stamp, earlier):
                self._settles_at = min(self._settles_at, now)
            elif growing or saved_at < self._unread_since + _LONGEST_UNREST:
                self._settles_at = saved_at + _REST
        return stamp

    def _read(self, stamp: Stamp, now: float, at_once: bool) -> bool:
        """False if a writer is in the way, and has not yet been so for long."""
        patient = now < self._unread_since + PATIENCE
        # A second write within the same tick of the file system's clock leaves the same stamp.
        certain = not stamp or time.time() - stamp[3] / 1e9 > _COARSEST_TIMESTAMP
        until = inf if certain else now + _COARSEST_TIMESTAMP
        try:
            if now < self._settles_at and not at_once:
                raise StillOpen(self.path)
            in_place = stamp != self._last_read and _same_file(stamp, self._last_read)
            text = read_whole(self.path, self._private, in_place and patient and not at_once)
            if (after := stamp_of(self._name)) != stamp and _same_file(after, stamp):
                raise StillOpen(self.path)
            reading = self._interpret(text, now)
            self._last_read, self._unread_since = stamp, inf
        except StillOpen as error:
            if patient:
                return False
            reading, until = Reading(self.reading.value, str(error)), now + _REST
        except Unreadable as error:
            reading, until = Reading(self.reading.value, str(error)), now + _REST
            self._unread_since = inf
        except FileError as error:
            reading = Reading(self.reading.value, str(error))
            self._unread_since = self._blank_since = inf
        self._report(reading, _Validity(stamp, until))
        return True

    def _interpret(self, text: str | None, now: float) -> Reading[T]:
        good, before = self._good_text, self.reading.value
        value = None if text is None else before if text == good else self._parse(text)
        if text is None or value is None:
            return self._blank("is gone" if text is None else "is empty", now)
        cut_off = text != good and good.startswith(text)
        if cut_off and good[-1] == "\n" != text[-1:] and good[len(text)].strip():
            raise FileError(
                f"{self.path}: looks cut short, as if its writer had died; restore the rest "
                "or, if it is meant to end there, add a last line such as `# end`"
            )
        self._good_text, self._blank_since = text, inf
        return Reading(value, None)

    def _blank(self, state: str, now: float) -> Reading[T]:
        if self._blank_since == inf:  # A file that is seldom consulted may have been so for long.
            self._blank_since = max(now - unchanged_for(self.path), self._caught_up_at)
        if self.reading.value is None or now >= self._blank_since + self._cleared_after:
            self._good_text, self._blank_since = "", inf
            return Reading(None, None)
        fault = f"{self.path}: {state}; restore it, or write {{}} in it to mean nothing"
        if self._cleared_after < inf:
            fault = f"{self.path}: {state}; unless it is restored, what it held will be dropped"
        return Reading(self.reading.value, fault)

    def _report(self, reading: Reading[T], validity: _Validity) -> None:
        outside = _within.set((*_within.get(), report := object()))
        try:
            last = self._reported
            if not last or reading.value is not last.value or reading.fault != last.fault:
                self._validity = _Validity(validity.stamp, inf, report)
                self.reading, self._reported = reading, None
                self._changed(reading)
                self._reported = reading
        finally:
            _within.reset(outside)
            clears_at = self._blank_since + self._cleared_after
            until = min(validity.until, clears_at) if self._reported else -inf
            self._validity = validity._replace(until=until)


def _was_moved_into_place(stamp: Stamp, earlier: Stamp) -> bool:
    """Then it was whole before it came. Moving sets the time of change, and not that of writing."""
    return stamp is not None and not _same_file(stamp, earlier) and stamp[3] > stamp[2]


def _same_file(one: Stamp, other: Stamp) -> bool:
    return one is not None and other is not None and one[0] == other[0]
