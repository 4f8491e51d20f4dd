"""Sleep until a file may have changed: on `watchfiles` in a process that lasts, or else briefly."""

import threading
import time
from pathlib import Path

lazy from watchfiles._rust_notify import RustNotify

from ._disk import folders_of

# Calls look at the files for themselves, so this only serves those who wait or observe, and each
# waking costs about as much CPU as a call.
_START_AFTER = 60.0  # seconds, so that a brief process never pays for importing watchfiles
_POLL_WITHOUT_EVENTS = 0.025, 4.0  # seconds, at first and in the end
_POLL_WITH_EVENTS_MS = 5000
_STEP_MS = 250  # how often watchfiles wakes to see whether it has any events


class Events:
    def __init__(self) -> None:
        self._notify: RustNotify | None = None
        self._start_at = time.monotonic() + _START_AFTER
        self._busy_at = time.monotonic()
        self._paths: list[Path] = []
        self._known: set[Path] = set()
        self._folders: set[str] = set()

    def follow(self, paths: list[Path]) -> None:
        """Watch the folders that the paths lead through now."""
        if not set(paths) <= self._known:
            self._busy_at = time.monotonic()
        self._known = set(paths)
        if time.monotonic() < self._start_at or (self._notify and paths == self._paths):
            return
        try:
            # `watchfiles.watch` only wraps this class, and logs every change and every timeout.
            from watchfiles._rust_notify import RustNotify

            folders = {folder for path in paths for folder in folders_of(path)}
            if not self._notify or folders != self._folders:
                self.close()
                self._notify = RustNotify(
                    list(folders),
                    debug=False,
                    force_polling=False,
                    poll_delay_ms=_POLL_WITH_EVENTS_MS,
                    recursive=False,
                    ignore_permission_denied=True,
                )
            self._paths, self._folders = paths, folders
        except Exception:  # Descriptors, or the user's quota of watches, have run out.
            self._start_again_later()

    def wait(self, stopped: threading.Event) -> None:
        if not self._notify:
            shortest, longest = _POLL_WITHOUT_EVENTS
            stopped.wait(min(longest, shortest + time.monotonic() - self._busy_at))
            return
        try:
            changes = self._notify.watch(_STEP_MS, _STEP_MS, _POLL_WITH_EVENTS_MS, stopped)
        except Exception:  # One cause is a neighbouring file whose name is not UTF-8.
            return self._start_again_later()
        if isinstance(changes, set):
            self._paths = []  # They may lead through other folders now.
            if any(path in self._folders for _, path in changes):
                self.close()  # A folder that was made anew needs a new watch.

    def close(self) -> None:
        if self._notify:
            self._notify.close()
        self._notify = None

    def _start_again_later(self) -> None:
        self.close()
        self._start_at = time.monotonic() + _START_AFTER
