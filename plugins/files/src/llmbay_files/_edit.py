"""Change some values in YAML text, and keep its comments, order and style.

The result is read back before it is returned: an edit that would change anything else is refused.
"""

import contextlib
from collections.abc import Mapping
from typing import Any

from ._disk import FileError
from ._yaml import parse_yaml
lazy from ._splice import with_value, without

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

    def read(text: str) -> dict[str, Any]:
        document = parse_yaml(text, name, as_text=as_text)
        return document.data if document else {}

    wanted = edited(read(text), edits)
    bom = "\ufeff" if text.startswith("\ufeff") else ""
    newline = "\r\n" if "\r\n" in text else "\n"
    text = text.removeprefix(bom).replace(newline, "\n")
    text += "\n" if text and not text.endswith("\n") else ""
    with contextlib.suppress(Exception):  # The parser's errors quote the text, which may hold keys.
        for path, value in edits.items():
            text = without(text, path) if value is REMOVE else with_value(text, path, value)
        if read(text) == wanted:
            return bom + text.replace("\n", newline)
    raise FileError(
        f"{name}: this change would alter more than was asked for, most likely through an "
        "anchor or an alias; make it in an editor"
    )
