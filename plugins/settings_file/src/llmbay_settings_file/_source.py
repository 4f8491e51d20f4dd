"""The settings file as the kernel takes it, and what the kernel refuses of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from llmbay import Host, SettingsError, Source, field_key
from llmbay_files import Document

FILE_NAME = "settings.yaml"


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


def faults_of(host: Host, source: Source) -> dict[str, str]:
    """By section, or under the file's name if all of it would be refused."""
    try:
        return host.check(source)
    except SettingsError as error:
        return {FILE_NAME: str(error)}


@dataclass(repr=False)
class Save:
    """One save of the file, which may not have gone live."""

    _host: Host
    _published: Source | None
    _withheld: Mapping[str, str]

    def refusal(self, route: str) -> str | None:
        """Why the route is on its last good settings, and not on what this save says of it."""
        owner = self._host.generation.owners.get(route)
        if not (owner and owner.section):
            return None
        return self._refused.get(FILE_NAME) or self._refused.get(owner.section.name)

    @cached_property
    def _refused(self) -> dict[str, str]:
        invalid = faults_of(self._host, self._published) if self._published else {}
        return {**self._withheld, **invalid}
