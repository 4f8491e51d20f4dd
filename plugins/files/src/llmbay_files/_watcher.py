"""One thread per process looks at every watched file, for as long as there is one.

Events only say when to look. What changed is always learnt from the configured path itself, so
renames, links and swapped folders need no cases of their own, and polling catches the rest.
"""

from __future__ import annotations

import contextlib
import logging
import os
import selectors
import socket
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._watched import WatchedFile

if TYPE_CHECKING:
    from ._events import Events

# Seconds.
_POLL_WITHOUT_EVENTS = 0.025
_POLL_WITH_EVENTS = 0.5
_EVENTS_START_AFTER = 0.25  # a brief process never pays for setting them up and tearing them down
_LEAST_PAUSE = 0.004  # bounds the cost of a busy neighbour in the same folder
_PATIENCE = 1.0

_log = logging.getLogger("llmbay")


class _Watcher(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="llmbay-watcher", daemon=True)
        self.files: list[WatchedFile[Any]] = []
        self._bell, self._ear = socket.socketpair()
        self._bell.setblocking(False)
        self._events: Events | None = None
        self._idle_pause = _POLL_WITHOUT_EVENTS

    def wake(self) -> None:
        with contextlib.suppress(OSError):  # it has been woken already, or has ended
            self._bell.send(b".")

    def run(self) -> None:
        # Unlike epoll, poll has no state in the OS for a forked child to share.
        selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        selector.register(self._ear, selectors.EVENT_READ)
        events_due = time.monotonic() + _EVENTS_START_AFTER if sys.platform == "linux" else None
        pause = self._idle_pause
        while True:
            news = [key.fileobj for key, _ in selector.select(pause)]
            if self._ear in news:
                self._ear.recv(4096)
            if _watcher is not self:
                break
            with _looking:
                if events_due and time.monotonic() > events_due:
                    events_due = None
                    self._start_events(selector)
                elif not news and all(file.is_current() for file in self.files.copy()):
                    pause = self._idle_pause
                    continue
                pause = self._look()
            if news:
                time.sleep(_LEAST_PAUSE)
                pause -= _LEAST_PAUSE
        self.release()

    def _start_events(self, selector: selectors.BaseSelector) -> None:
        from ._events import Events

        with contextlib.suppress(OSError):  # the user's quota is spent, and polling goes on
            self._events = Events()
            selector.register(self._events.inotify, selectors.EVENT_READ)

    def _look(self) -> float:
        files = self.files.copy()
        has_events = self._events and self._events.follow(files)
        pause = self._idle_pause = _POLL_WITH_EVENTS if has_events else _POLL_WITHOUT_EVENTS
        for file in files:
            try:
                pause = min(pause, file.look() or pause)
            except Exception:
                _log.exception("Could not apply a change to %s", file.path)
        return pause

    def release(self) -> None:
        self._bell.close()
        self._ear.close()
        if self._events:
            self._events.inotify.close()


_watcher: _Watcher | None = None
# Reentrant, because the garbage collector may close a kernel on any thread at any moment.
_joining, _looking = threading.RLock(), threading.RLock()


@contextlib.contextmanager
def watching(file: WatchedFile[Any]) -> Iterator[None]:
    """Keep `file` up to date from the watcher's thread."""
    global _watcher
    with _joining:
        watcher = _watcher or _Watcher()
        watcher.files.append(file)
        _watcher = watcher
        watcher.wake() if watcher.ident else watcher.start()
    try:
        yield
    finally:
        with _joining:
            watcher.files.remove(file)
            if last := (not watcher.files and _watcher is watcher):
                _watcher = None
        if last:
            watcher.wake()
            if watcher is not threading.current_thread():
                watcher.join(_PATIENCE)


def watched_at(path: Path) -> list[WatchedFile[Any]]:
    """Whatever this process is watching at `path`, for a reader that must not get ahead of it."""
    watcher = _watcher
    return [file for file in watcher.files.copy() if file.path == path] if watcher else []


def _before_fork() -> None:
    # A child forked in the middle of a look would inherit half an import or half a reload.
    _looking.acquire(timeout=_PATIENCE)


def _in_parent() -> None:
    with contextlib.suppress(RuntimeError):  # the wait ran out
        _looking.release()


def _in_child() -> None:
    global _watcher, _joining, _looking
    if _watcher:
        _watcher.release()
    _watcher, _joining, _looking = None, threading.RLock(), threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
