"""Linux's file events, which let the watcher sleep and tell it when a writer has closed a file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from inotify_simple import INotify, flags, masks  # type: ignore[import-untyped]

from ._watched import WatchedFile

_REPLACED = masks.MOVE | flags.CREATE | flags.DELETE
_WRITTEN = flags.CREATE | flags.MODIFY | flags.CLOSE_WRITE
_WANTED = _REPLACED | flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB | flags.EXCL_UNLINK


class Events:
    def __init__(self) -> None:
        self.inotify = INotify()
        self._watches: set[int | None] = set()
        self._latest: dict[tuple[int | None, str], int] = {}

    def follow(self, files: Sequence[WatchedFile[Any]]) -> bool:
        """Take the events so far, and watch where the files are now. False if some cannot be."""
        for watch, kind, _, name in self.inotify.read(timeout=0):
            if kind & flags.Q_OVERFLOW:
                self._latest.clear()
            elif not kind & flags.ATTRIB:
                self._latest[watch, name] = kind
        watches, places, linked = set(), {}, set()
        for path in {file.path for file in files}:
            target = Path(os.path.realpath(path))
            links = filter(os.path.islink, (path, *path.parents))
            watches |= {self._watch(link.parent) for link in links}
            watches.add(own := self._watch(next(filter(os.path.isdir, target.parents))))
            places[path] = own, target.name
            if target != path:
                linked.add(path)
        for watch in self._watches - watches - {None}:
            with suppress(OSError):  # its folder is gone
                self.inotify.rm_watch(watch)
        self._watches = watches
        self._latest = {place: self._latest.get(place, 0) for place in places.values()}
        for file in files:
            latest = self._latest[places[file.path]]
            file.has_writer = bool(latest & flags.MODIFY)
            # With no event, a link was changed, or else the file changed before it was watched.
            known = latest or file.path in linked
            file.made_in_place = bool(latest & _WRITTEN) if known else None
        return None not in watches

    def _watch(self, folder: Path) -> int | None:
        with suppress(OSError):
            return int(self.inotify.add_watch(folder, _WANTED))
        return None
