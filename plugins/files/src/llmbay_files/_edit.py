"""Change some values in YAML text, and keep its comments, order and style.

The result is read back before it is returned: an edit that would change anything else is refused.
"""

from __future__ import annotations

import contextlib
import re
import textwrap
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from ._disk import FileError
from ._yaml import Document, Place, parse_yaml

REMOVE: Any = object()
"""In place of a value: take the entry out."""

Edits = Mapping[Any, Any]
"""For each path, a tuple of names, its new value."""


def edited(data: dict[str, Any], edits: Edits) -> dict[str, Any]:
    """A copy with the edits made. Missing headings are added on the way."""
    data = dict(data)
    for (*headings, name), value in edits.items():
        parent = data
        for heading in headings:
            below = parent.get(heading)
            parent[heading] = dict(below) if isinstance(below, dict) else {}
            parent = parent[heading]
        if value is REMOVE:
            del parent[name]
        else:
            parent[name] = value
    return data


def edit_yaml(text: str, name: object, edits: Edits, *, as_text: bool = False) -> str:
    def read(text: str) -> Document:
        return parse_yaml(text, name, as_text=as_text) or Document({}, {})

    document = read(text)
    wanted = edited(document.data, edits)
    bom = "\ufeff" if text.startswith("\ufeff") else ""
    newline = "\r\n" if "\r\n" in text else "\n"
    text = text.removeprefix(bom).replace(newline, "\n")
    text += "\n" if text and not text.endswith("\n") else ""

    def entry_by_entry() -> str:
        """Quicker, and it leaves every other line exactly as it was."""
        rest, left = _cut_out(text, document, edits) if wanted else (text, edits)
        shorter = document if rest is text else read(rest)
        return _rewritten(rest, shorter, _smallest_entry(shorter, left), left) if left else rest

    # An entry inside braces, or one with aliases, cannot stand alone, and needs the whole document.
    for attempt in (entry_by_entry, lambda: _rewritten(text, document, (), edits)):
        with contextlib.suppress(Exception):  # ruamel's errors quote the text, which may hold keys
            result = bom + attempt().replace("\n", newline)
            if read(result).data == wanted:
                return result
    raise FileError(
        f"{name}: this change would alter more than was asked for, most likely through an "
        "anchor or an alias; make it in an editor"
    )


def _cut_out(text: str, document: Document, edits: Edits) -> tuple[str, Edits]:
    """The text without the top-level entries that are to go, and the edits that remain."""
    gone = [path for path, value in edits.items() if value is REMOVE and len(path) == 1]
    for line in sorted((document.lines[path] for path in gone), reverse=True):
        start, end, _ = _extent(text, line)
        text = text[:start] + text[end:]
    return text, {path: value for path, value in edits.items() if path not in gone}


def _smallest_entry(document: Document, edits: Edits) -> Place:
    """The entry that holds all of the edits, or the one after which they are to be added."""
    paths = [path[:-1] if value is REMOVE else path for path, value in edits.items()]
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    common: Place = tuple(names[0] for names in shared)
    entry = common
    while entry and entry not in document.lines:
        entry = entry[:-1]
    inside = (place for place in reversed(document.lines) if place[:-1] == entry)
    return entry if entry == common else next(inside, entry)


def _rewritten(text: str, document: Document, entry: Place, edits: Edits) -> str:
    from ._round_trip import RoundTrip

    start, end, margin = _extent(text, document.lines[entry]) if entry else (0, len(text), "")
    tree = RoundTrip(re.sub(f"(?m)^{margin}", "", text[start:end]), indented_like=text)
    for path, value in edits.items():
        inner = path[len(entry[:-1]) :]
        tree.remove(inner) if value is REMOVE else tree.set(inner, value)
    return text[:start] + textwrap.indent(tree.text(), margin) + text[end:]


def _extent(text: str, line: int) -> tuple[int, int, str]:
    """Where the entry on that line starts and ends, and its indentation."""
    start = len(text) - len(text.split("\n", line - 1)[-1])
    found = re.compile(r"( *).*\n(?:(?: *\n|\1#.*\n)*+\1(?: +\S|- ).*\n)*+").match(text, start)
    assert found
    return start, found.end(), found[1]
