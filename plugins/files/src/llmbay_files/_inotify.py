"""Linux's file events, which let the watcher sleep and tell it when a writer has closed a file.

These are three system calls. watchfiles wakes on a timer and hides the close of a file, and
inotify_simple starts a process to find the C library.
"""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ._watched import WatchedFile

_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVE, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0xC0, 0x100, 0x200
_EXCLUDE_UNLINKED, _OVERFLOW = 0x4000000, 0x4000
_WANTED = _MODIFY | _ATTRIB | _CLOSE_WRITE | _MOVE | _CREATE | _DELETE | _EXCLUDE_UNLINKED
_EVENT = struct.Struct("iIII")
_libc = ctypes.CDLL(None, use_errno=True)


class Inotify:
    def __init__(self) -> None:
        descriptor = _libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), "inotify is not available")
        self.queue = open(descriptor, "rb", buffering=0)  # noqa: SIM115  # the watcher closes it
        self._watches: set[int] = set()
        self._unclosed: set[tuple[int, bytes]] = set()

    def follow(self, files: Sequence[WatchedFile[Any]]) -> bool:
        """Take the events so far, and watch where the files are now. False if some cannot be."""
        for watch, kind, name in self._drain():
            if kind & _OVERFLOW:
                self._unclosed.clear()
            elif kind & _MODIFY:
                self._unclosed.add((watch, name))
            elif not kind & _ATTRIB:
                self._unclosed.discard((watch, name))
        watches, places = set(), {}
        for path in {file.path for file in files}:
            target = Path(os.path.realpath(path))
            links = filter(os.path.islink, (path, *path.parents))
            watches |= {self._watch(link.parent) for link in links}
            watches.add(own := self._watch(next(filter(os.path.isdir, target.parents))))
            places[path] = own, os.fsencode(target.name)
        for watch in self._watches - watches:
            _libc.inotify_rm_watch(self.queue.fileno(), watch)
        self._watches = watches
        self._unclosed &= set(places.values())
        for file in files:
            file.has_writer = places[file.path] in self._unclosed
        return min(watches, default=0) >= 0

    def _watch(self, folder: Path) -> int:
        return int(_libc.inotify_add_watch(self.queue.fileno(), os.fsencode(folder), _WANTED))

    def _drain(self) -> Iterator[tuple[int, int, bytes]]:
        while events := self.queue.read(65536):
            start = 0
            while start < len(events):
                watch, kind, _, length = _EVENT.unpack_from(events, start)
                start += _EVENT.size + length
                yield watch, kind, events[start - length : start].rstrip(b"\0")
