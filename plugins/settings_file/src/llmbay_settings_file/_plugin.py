"""Publish settings.yaml at start-up, and again after each save."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial

from llmbay import Host, Record, Section, Source, hookimpl
from llmbay_files import Document, Reading, WatchedFile, parse_yaml, watching

from ._headings import Headings
from ._source import FILE_NAME, Save, as_source


class SettingsFile:
    _host: Host

    def __init__(self) -> None:
        self._sections: Sequence[Section] = ()
        self._headings = Headings()
        self._mislaid: dict[str, str] = {}

    @hookimpl
    def llmbay_lifespan(self, host: Host) -> AbstractContextManager[None]:
        if host is getattr(self, "_host", None):  # a forked child keeps the last good settings
            self._file.after_fork()
        else:
            path = host.home / FILE_NAME
            self._host, self._save = host, Save(host, None, {})
            self._file: WatchedFile[Document] = WatchedFile(
                path,
                partial(parse_yaml, name=path),
                self._changed,
            )
        self._file.read_now()
        return watching(self._file)

    @hookimpl
    def llmbay_reload(self) -> None:
        self._file.read_now()

    @hookimpl
    def llmbay_record(self, record: Record) -> None:
        if record.kind == "reload":  # asked for later, they might wait for a kernel that is closing
            self._sections = self._host.sections

    def save_if_read(self) -> Save | None:
        """The latest save, or None if it has yet to be read."""
        return self._save if self._file.is_current() else None

    async def latest_save(self) -> Save:
        """Returns when every save made before this call is live or refused."""
        await self._file.catch_up()
        return self._save

    def _changed(self, reading: Reading[Document]) -> None:
        if reading.fault:
            self._host.refuse(FILE_NAME, reading.fault)
            self._save = Save(self._host, None, {FILE_NAME: reading.fault})
        else:
            self._publish(reading.value or Document({}, {}))

    def _publish(self, document: Document) -> None:
        host, path = self._host, self._file.path
        data, mislaid = dict(document.data), {}
        for section, heading, value, stray in self._headings.mislaid(document, self._sections):
            data[heading] = value
            if len(stray) == 1:
                data.pop(stray[0], None)  # or the kernel would report the slip a second time
            mislaid[section] = (
                f"{path}:{document.lines[stray]}: {'.'.join(stray)}: no plugin has this, and the "
                f"section {section} is gone; did you mean {section}? If not, write "
                f"`{section}: {{}}` to ask for its defaults"
            )
        source = as_source(path, Document(data, document.lines))
        host.publish(source)
        for section in self._mislaid.keys() - mislaid.keys():
            host.publish(Source(section, {}))  # which withdraws the refusal
        for section, reason in mislaid.items():
            host.refuse(section, reason)
        self._mislaid, self._save = mislaid, Save(host, source, mislaid)
