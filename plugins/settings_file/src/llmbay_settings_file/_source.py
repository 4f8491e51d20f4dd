"""The settings file as a source for the kernel."""

from collections.abc import Callable
from pathlib import Path

from llmbay import field_key
from llmbay_files import Document

PRIORITY = 100
Locate = Callable[[tuple[str | int, ...]], str | None]


def locator(path: Path, document: Document) -> Locate:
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

    return locate
