"""Find a table's header, and read the rows of a CSV or TSV file under it."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Literal

from ._fields import Header, Rows, plain_name
from ._text import MAX_LINE

Quoting = Literal["csv", "none"]
Cells = Iterator[tuple[int, list[str] | str]]
"""The line on which each row starts, with its cells or with what is wrong with it."""

SEPARATORS = {".csv": ",", ".tsv": "\t"}
HEADER_WITHIN = 20  # lines
_NO_SEPARATOR = "\x1f"
_HOW_TO_QUOTE = 'Put "quotes" around a cell with a separator or line break, and double those within'
_IF_QUOTES_ARE_TEXT = "If quotes in this file are plain text, pass --quoting none (quoting='none')"


def allow_long_cells() -> None:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


def table_rows(lines: Iterator[str], header: Header, suffix: str, quoting: Quoting | None) -> Rows:
    allow_long_cells()
    top = list(islice(lines, HEADER_WITHIN))
    headers = []
    for separator in ",;\t|":
        split = [_split(line, separator, quoting) for line in top]
        if number := header_number(split, header):
            headers.append((number, split[number - 1], separator))
    if not headers:
        if top:
            yield 1, no_header(header, top)
        return
    number, names, separator = min(headers, key=lambda found: found[0])
    tabbed = separator == "\t" or suffix == ".tsv"
    # Where a spreadsheet separates with semicolons, it leaves commas unquoted.
    separator = separator if len(names) > 1 else _NO_SEPARATOR
    body = _body(chain(top[number:], lines), number, separator, quoting)
    # Many programs write TSV with no quoting at all. One that quotes its header is not such.
    if tabbed and quoting is None and not top[number - 1].startswith('"'):
        body = _without_merged_rows(body)
    yield from named(body, number, names)


def header_number(top: Sequence[list[str]], header: Header) -> int | None:
    """Which of a table's first rows is its header, counted from 1."""
    widest = 0
    for number, names in enumerate(top, 1):
        width = sum(map(bool, names))
        # A title is narrower than its table. Below a full line, this is a row of data.
        if width > widest and header.is_header(set(map(plain_name, names))):
            return number
        widest = max(widest, width)
    return None


def no_header(header: Header, top: Iterable[str]) -> str:
    found = next(filter(None, map(str.strip, top)), "")
    return f"expected a header with {header.wanted}, but the file starts with {found[:80]!r}."


def named(body: Cells, header_line: int, names: list[str]) -> Rows:
    names = [name or f"column_{place}" for place, name in enumerate(names, 1)]
    if len(set(map(plain_name, names))) < len(names):
        yield header_line, "two columns have the same name. Rename one."
        return
    for line, cells in body:
        if isinstance(cells, str):
            yield line, cells
            continue
        cells = trimmed(cells)
        if any(cells) and len(cells) == len(names):
            yield line, dict(zip(names, cells, strict=True))
        elif any(cells):
            count = f"has {len(cells)} cells, and the header {len(names)}"
            yield line, f"the row that starts {cells[0][:40]!r} {count}. {_HOW_TO_QUOTE}."


def trimmed(cells: Iterable[str]) -> list[str]:
    # A cell of several lines may be code, whose indentation matters.
    return [cell if "\n" in cell.strip() else cell.strip() for cell in cells]


def _body(lines: Iterator[str], header_line: int, separator: str, quoting: Quoting | None) -> Cells:
    reader = csv.reader(
        lines,
        delimiter=separator,
        skipinitialspace=True,
        strict=True,
        quoting=csv.QUOTE_NONE if quoting == "none" else csv.QUOTE_MINIMAL,
    )
    line = header_line + 1
    try:
        for cells in reader:
            yield line, cells
            line = header_line + reader.line_num + 1
    except csv.Error:
        fault = "a quote is not closed where its cell ends"
        yield line, f"{fault}. {_HOW_TO_QUOTE}. {_IF_QUOTES_ARE_TEXT}."


def _without_merged_rows(body: Cells) -> Cells:
    """Rows between two stray quotes look like one cell, with their line breaks and tabs in it."""
    for line, cells in body:
        if isinstance(cells, list) and any(
            "\n" in cell and ("\t" in cell or len(cells) == 1) for cell in cells
        ):
            last = line + sum(cell.count("\n") for cell in cells)
            cells = (
                f"a quote here closes on line {last}, so these lines may be one row or several. "
                f"{_IF_QUOTES_ARE_TEXT}. If they enclose cells, pass --quoting csv."
            )
        yield line, cells


def _split(line: str, separator: str, quoting: Quoting | None) -> list[str]:
    if quoting == "none":
        return trimmed(line.split(separator))
    return trimmed(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
