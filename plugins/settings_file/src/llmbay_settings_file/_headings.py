"""Tell a section that was removed from one whose heading was renamed, indented or commented out.

Either way the section is gone from the file, and on its defaults it might send a gateway's key to
a public endpoint. But in a slip its fields turn up where no plugin declares them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from llmbay import Section, field_key
from llmbay_files import Document

from ._fields import find


class Mislaid(NamedTuple):
    section: str
    heading: str
    """As it was spelt."""
    value: Any
    """What the file last said of it."""
    stray: tuple[str, ...]
    """Where it seems to be now."""


class Headings:
    def __init__(self) -> None:
        self._last_seen: dict[str, tuple[str, Document]] = {}

    def mislaid(self, document: Document, sections: Sequence[Section]) -> list[Mislaid]:
        """To be asked of each save in turn. A section stays mislaid while the stray stays."""
        seen = {field_key(h): (h, document) for h, v in document.data.items() if v is not None}
        found = []
        for section in sections:
            if (key := field_key(section.name)) in self._last_seen and key not in seen:
                heading, before = self._last_seen[key]
                value = before.data[heading]
                if value and (stray := next(_new_strays(before, document, sections), None)):
                    seen[key] = heading, before
                    found.append(Mislaid(section.name, heading, value, stray))
        self._last_seen = seen
        return found


def _new_strays(
    before: Document, after: Document, sections: Sequence[Section]
) -> Iterator[tuple[str, ...]]:
    for place in after.lines:
        if place not in before.lines and "<<" not in place:
            names = tuple(name for name in place if name and isinstance(name, str))
            if names == place and find(names, after.data, sections).unknown:
                yield names
