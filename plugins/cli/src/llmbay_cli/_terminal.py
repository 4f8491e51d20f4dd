"""Print what models, servers and files say without letting it command the terminal."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import click
lazy import msgspec
lazy from pydantic_core import to_jsonable_python

# This matches controls other than tab and newline, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
"""Adds `--json` to a command, as the argument `as_json`."""


def printable(text: str) -> str:
    """`text` with control characters spelt out, and carriage returns left out.

    Each character is judged alone, so a stream may be passed through piece by piece.
    """
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r", ""))


def one_line(text: object) -> str:
    return printable(" ".join(str(text).split()))


def note(text: object) -> None:
    """Say something on stderr, where it does not mix with the result."""
    click.echo(one_line(text), err=True)


def echo_table(rows: Iterable[Sequence[object]]) -> None:
    """Print rows in aligned columns."""
    cells = [["-" if cell is None else one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    click.echo(
        "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)
    )


def echo_json(value: Any) -> None:
    """Print JSON as UTF-8. Dataclasses, msgspec structs, pydantic models and paths convert."""
    text = json.dumps(value, indent=2, ensure_ascii=False, default=_plain)
    click.echo(_UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode())


def _plain(value: object) -> Any:
    return to_jsonable_python(value, by_alias=True, fallback=msgspec.to_builtins)
