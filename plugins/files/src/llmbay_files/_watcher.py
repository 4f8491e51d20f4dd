"""One thread per process looks at every watched file, for as long as there is one.

Events only say when to look. What changed is always learnt from the configured path itself, so
renames, links and swapped folders need no cases of their own, and polling catches the rest.
"""

import atexit
import contextlib
import logging
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from llmbay import start_thread

from ._events import Events
from ._watched import WatchedFile

_PATIENCE = 1.0  # seconds

_log = logging.getLogger("llmbay")


class _Watcher:
    def __init__(self, file: WatchedFile[Any]) -> None:
        self.files = [file]
        self._stopped = threading.Event()
        self._thread: int | None = None
        self._ended = start_thread(self._run, "llmbay-watcher")

    def stop(self) -> None:
        self._stopped.set()
        if threading.get_ident() != self._thread:
            with contextlib.suppress(TimeoutError):
                self._ended.result(_PATIENCE)

    def _run(self) -> None:
        self._thread = threading.get_ident()
        with contextlib.closing(Events()) as events:
            events.wait(self._stopped)
            while not self._stopped.is_set():
                with _looking:
                    events.follow([file.path for file in self.files.copy()])
                    pause = min(filter(None, map(_look, self.files.copy())), default=None)
                if pause:
                    self._stopped.wait(pause)
                else:
                    events.wait(self._stopped)


def _look(file: WatchedFile[Any]) -> float | None:
    try:
        return file.look()
    except Exception:
        _log.exception("Could not apply a change to %s", file.path)
        return None


_watcher: _Watcher | None = None
# Reentrant, because the garbage collector may close a kernel on any thread at any moment.
_joining, _looking = threading.RLock(), threading.RLock()


@contextlib.contextmanager
def watching(file: WatchedFile[Any]) -> Iterator[None]:
    """Keep `file` up to date from the watcher's thread. Entering reads nothing and never waits."""
    global _watcher
    with _joining:
        if watcher := _watcher:
            watcher.files.append(file)
        else:
            watcher = _Watcher(file)
        _watcher = watcher
    try:
        yield
    finally:
        with _joining:
            watcher.files.remove(file)
            if last := (not watcher.files and _watcher is watcher):
                _watcher = None
        if last:
            watcher.stop()


def watched_at(path: Path) -> list[WatchedFile[Any]]:
    """Whatever this process is watching at `path`, for a reader that must not get ahead of it."""
    watcher = _watcher
    return [file for file in watcher.files.copy() if file.path == path] if watcher else []


@atexit.register
def _at_exit() -> None:
    # A daemon thread that is inside Rust code when the interpreter ends can abort the process.
    if watcher := _watcher:
        watcher.stop()


def _before_fork() -> None:
    # A child forked in the middle of a look would inherit half an import or half a reload.
    _looking.acquire(timeout=_PATIENCE)


def _in_parent() -> None:
    with contextlib.suppress(RuntimeError):  # the wait ran out
        _looking.release()


def _in_child() -> None:
    global _watcher, _joining, _looking
    _watcher, _joining, _looking = None, threading.RLock(), threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
