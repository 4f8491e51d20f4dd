"""Publish settings.yaml at start-up, and again after each save."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from llmbay import Host, Source, field_key, hookimpl
from llmbay_files import Document, Reading, WatchedFile, parse_yaml, watching

FILE_NAME = "settings.yaml"


class SettingsFile:
    _host: Host | None = None

    @hookimpl
    def llmbay_lifespan(self, host: Host) -> AbstractContextManager[None]:
        if host is self._host:  # a forked child, which needs its parent's last good settings
            self._file.after_fork()
        else:
            path = host.home / FILE_NAME
            self._host = host
            self._file: WatchedFile[Document] = WatchedFile(
                path,
                partial(parse_yaml, name=path),
                partial(_publish, host, path),
                too_much_lost=_loses_an_endpoint,
            )
        self._file.read_now()
        return watching(self._file)

    @hookimpl
    def llmbay_reload(self) -> None:
        self._file.read_now()


def _loses_an_endpoint(before: Document, after: Document) -> bool:
    """A section without its `base_url` would send a gateway's key to the public endpoint."""
    lost = before.lines.keys() - after.lines.keys()
    return any(len(place) == 2 and field_key(place[1]) == "baseurl" for place in lost)


def _publish(host: Host, path: Path, reading: Reading[Document]) -> None:
    if reading.fault:
        host.refuse(FILE_NAME, reading.fault)
    else:
        host.publish(as_source(path, reading.value or Document({}, {})))


def as_source(path: Path, document: Document) -> Source:
    lines: dict[tuple[str, ...], int] = {}

    def locate(field: tuple[str | int, ...]) -> str | None:
        """The line of the field, however it is spelt, or else of the nearest heading above it."""
        if not lines:
            lines.update({tuple(map(field_key, at)): line for at, line in document.lines.items()})
        for end in range(len(field), 0, -1):
            place = field[:end]
            if line := document.lines.get(place) or lines.get(tuple(map(field_key, place))):
                return f"{path}:{line}"
        return None

    return Source(FILE_NAME, document.data, locate)
