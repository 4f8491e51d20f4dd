"""Read a JSONL or CSV file into rows of named fields. What the fields mean is not decided here."""

from __future__ import annotations

import csv
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import msgspec

from ._errors import BatchError

Fields = dict[str, Any]
Rows = Iterator[tuple[int, Fields | str]]
"""The line on which each row starts, with its fields or with what is wrong with it."""

MAX_LINE = 64 * 2**20  # characters
SEPARATORS = {".csv": ",", ".tsv": "\t"}
UNDECODED = re.compile("[\udc80-\udcff]")
_HEADER_WITHIN = 20  # lines
_NO_SEPARATOR = "\x1f"


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """What `Max tokens`, `max-tokens` and `max_tokens` have in common."""
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def read_rows(path: Path, is_header: Callable[[set[str]], bool], wanted: str) -> Rows:
    """`is_header` recognises a table's header by its plain names, which `wanted` describes."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        lines = _lines(file, path)
        if path.suffix.lower() in SEPARATORS:
            yield from _table(lines, is_header, wanted)
        else:
            yield from ((n, _object(line)) for n, line in enumerate(lines, 1) if line.strip())


def allow_long_cells() -> None:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise BatchError(f"{path}, line {number} is over {MAX_LINE:,} characters. Shorten it.")
        if not line.isascii() and UNDECODED.search(line):
            raise BatchError(
                f"{path}, line {number} is not UTF-8 text. Save the file as UTF-8 "
                '(in a spreadsheet, as "CSV UTF-8").'
            )
        yield line


def _object(line: str) -> Fields | str:
    advice = 'Write one object on each line, such as {"prompt": "Hi"}, or name a table *.csv.'
    try:
        value = msgspec.json.decode(line)
    except (msgspec.DecodeError, RecursionError) as error:
        return f"{line.strip()[:40]!r}: {error}. {advice}"
    if isinstance(value, str):
        return {"prompt": value}
    return value if isinstance(value, dict) else f"this is not a JSON object. {advice}"


def _table(lines: Iterator[str], is_header: Callable[[set[str]], bool], wanted: str) -> Rows:
    allow_long_cells()
    top = list(islice(lines, _HEADER_WITHIN))
    for number, line in enumerate(top, 1):
        for separator in ",;\t|":
            names = _split(line, separator)
            # A title is narrower than its table. Below a full line, this is a row of data.
            widths = (_width(_split(above, separator)) for above in top[: number - 1])
            if is_header(set(map(plain_name, names))) and max(widths, default=0) < _width(names):
                # Where a spreadsheet separates with semicolons, it leaves commas unquoted.
                separator = separator if len(names) > 1 else _NO_SEPARATOR
                yield from _body(chain(top[number:], lines), number, names, separator)
                return
    if top:
        found = next(filter(None, map(str.strip, top)), "")
        yield 1, f"expected a header with {wanted}, but the file starts with {found[:80]!r}."


def _body(lines: Iterator[str], header_line: int, names: list[str], separator: str) -> Rows:
    names = [name or f"column_{place}" for place, name in enumerate(names, 1)]
    if len(set(map(plain_name, names))) < len(names):
        yield header_line, "two columns have the same name. Rename one."
        return
    advice = 'Put "quotes" around a cell with a separator or line break, and double those within.'
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in map(_cells, reader):
            if any(cells) and len(cells) == len(names):
                yield line, dict(zip(names, cells, strict=True))
            elif any(cells):
                count = f"has {len(cells)} cells, and the header {len(names)}"
                yield line, f"the row that starts {cells[0][:40]!r} {count}. {advice}"
            line = header_line + reader.line_num + 1
    except csv.Error:
        yield line, f"a quote is not closed where its cell ends. {advice}"


def _split(line: str, separator: str) -> list[str]:
    return _cells(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))


def _width(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _cells(cells: list[str]) -> list[str]:
    # A cell of several lines may be code, whose indentation matters.
    return [cell if "\n" in cell.strip() else cell.strip() for cell in cells]
