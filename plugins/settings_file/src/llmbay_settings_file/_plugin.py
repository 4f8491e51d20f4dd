"""Publish settings.yaml at start-up, and again after each save."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from llmbay import Host, hookimpl
from llmbay_files import Document, Reading, WatchedFile, parse_yaml, watching

from ._source import FILE_NAME, PRIORITY, locator


class SettingsFile:
    _host: Host | None = None

    @hookimpl
    @contextmanager
    def llmbay_lifespan(self, host: Host) -> Iterator[None]:
        if host is self._host:  # a forked child keeps the last good settings
            self._file.after_fork()
        else:
            self._host, path = host, host.home / FILE_NAME
            self._file: WatchedFile[Document] = WatchedFile(
                path, partial(parse_yaml, name=path), self._changed
            )
            self._source = host.source(FILE_NAME, PRIORITY, reader=self._file)
        self._file.read_now()
        with watching(self._file):
            yield

    @hookimpl
    def llmbay_reload(self) -> None:
        self._file.read_now()

    def _changed(self, reading: Reading[Document]) -> None:
        if reading.fault:
            self._source.refuse(reading.fault)
        else:
            document = reading.value or Document({}, {})
            self._source.publish(document.data, locator(self._file.path, document))
