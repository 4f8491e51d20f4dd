"""Publish settings.yaml at start-up, and again after each save."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from llmbay import Host, hookimpl
from llmbay_files import Document, WatchedFile, parse_yaml, watching

from ._places import FILE_NAME, VARIABLE, refuse_misnamed, require_file_named_by, settings_path
from ._source import PRIORITY, locator
from ._values import Values


class SettingsFile:
    """The plugin that reads and watches settings.yaml."""

    _host: Host | None = None

    @hookimpl
    @contextmanager
    def llmbay_lifespan(self, host: Host) -> Iterator[None]:
        if host is self._host:  # a forked child keeps the last good settings
            self._publisher.after_fork()
        else:
            self._publisher: _Publisher = _Publisher(host)
            self._host = host
        self._publisher.file.read_now()
        with watching(self._publisher.file):
            yield

    @hookimpl
    def llmbay_reload(self) -> None:
        self._publisher.file.read_now()
        self._publisher.follow_variables()


class _Publisher:
    """The kernel has it catch up before it takes a new key.

    That covers the variables in the file too: a key is read from the environment at each attempt,
    so a URL that was exported with it must not lag behind.
    """

    def __init__(self, host: Host) -> None:
        path = settings_path(host.home)
        require_file_named_by(VARIABLE)
        refuse_misnamed(path)
        self.file: WatchedFile[Document] = WatchedFile(
            path, partial(parse_yaml, name=path), lambda reading: self._publish()
        )
        self._published = Values({})
        self._lock = threading.RLock()
        self._source = host.source(FILE_NAME, PRIORITY, reader=self)

    def after_fork(self) -> None:
        self.file.after_fork()
        self._lock = threading.RLock()

    def look(self) -> None:
        self.file.look()

    def is_current(self) -> bool:
        return self.file.is_current() and not self._published.are_outdated

    async def catch_up(self) -> None:
        await self.file.catch_up()
        self.follow_variables()

    def follow_variables(self) -> None:
        if self._published.are_outdated:
            self._publish()

    def _publish(self) -> None:
        with self._lock:
            document, fault = self.file.reading
            if fault:
                return self._source.refuse(fault)
            document = document or Document({}, {})
            values = Values(document.data, document.bare_words)
            self._source.publish(values.data, locator(self.file.path, document), values.faults)
            self._published = values
