"""Read the rows of an .xlsx workbook. Each cell becomes text, as in a CSV file."""

import contextlib
import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ._errors import BatchError, other_format
from ._fields import Header, Rows
from ._packed import Allowance, Binary, measure_zip
from ._table import HEADER_WITHIN, Cells, header_number, named, no_header, trimmed

_MOST_ROWS = 2**20  # what a spreadsheet can hold
_REMEDY = "save the sheet as CSV"
_OTHER_ARCHIVES = {
    "content.xml": "an OpenDocument file such as .ods",
    "xl/workbook.bin": "a binary workbook (.xlsb)",
    "word/document.xml": "a Word document",
    "Index/Document.iwa": "a Numbers or Pages document",
}
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")
_PERCENT = re.compile(r"[#,0.]+%")


def workbook_rows(file: Binary, path: Path, header: Header, sheet: str | None) -> Rows:
    try:
        _check_archive(file, path)
        with contextlib.closing(_Workbook(file, path)) as book:
            yield from _rows(book, path, header, sheet)
    except BatchError:
        raise
    except Exception as error:  # openpyxl lets out whatever a damaged part happens to cause.
        raise BatchError(
            f"{path} cannot be read as an .xlsx workbook ({str(error.__cause__ or error)[:200]}). "
            "Save it again from a spreadsheet or, if it is text, name it *.csv."
        ) from error


def _check_archive(file: Binary, path: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        for name, kind in _OTHER_ARCHIVES.items():
            if name in names:
                raise other_format(path, kind)
        if not any(name.startswith("xl/") for name in names):
            raise other_format(path, "a ZIP archive")
        measure_zip(archive, Allowance(path, _REMEDY))


def _rows(book: _Workbook, path: Path, header: Header, sheet: str | None) -> Rows:
    if sheet is not None and sheet not in book.sheets:
        raise BatchError(f"{path} has no sheet {sheet!r}. Name one of {book.sheets}.")
    tops = {name: book.top(name) for name in (book.visible if sheet is None else [sheet])}
    headers = {name: found for name, top in tops.items() if (found := header_number(top, header))}
    if len(headers) > 1:
        raise BatchError(
            f"{path} has several sheets with the needed columns: {list(headers)}. "
            "Choose one with --sheet (sheet=)."
        )
    if not headers:
        yield 1, no_header(header, (" ".join(row) for row in chain(*tops.values())))
        return
    ((sheet, number),) = headers.items()
    names = tops[sheet][number - 1]
    body = islice(book.cells(sheet), number, None)
    yield from named(_fitted(body, len(names)), number, names)


def _fitted(body: Cells, width: int) -> Cells:
    """A workbook does not store the empty cells at the end of a row."""
    for number, cells in body:
        if isinstance(cells, str):
            yield number, cells
        elif len(cells) > width:
            yield number, f"{cells[-1][:40]!r} is in a column with no heading. Give it one."
        elif cells:
            yield number, cells + [""] * (width - len(cells))


class _Workbook:
    def __init__(self, file: Binary, path: Path) -> None:
        self._file, self._path = file, path
        self._opened: list[Any] = []
        # One long text may be stored once and shown in every cell, which is compression too.
        self._allowance = Allowance(path, _REMEDY)
        self._values = self._open(formulas=False)
        sheets = self._values.worksheets
        self.sheets: list[str] = [sheet.title for sheet in sheets]
        self.visible: list[str] = [s.title for s in sheets if s.sheet_state == "visible"]

    def top(self, sheet: str) -> list[list[str]]:
        rows = islice(_stored_rows(self._values, sheet), HEADER_WITHIN)
        return [self._texts(row) for row in rows]

    def cells(self, sheet: str) -> Cells:
        formulas = self._formula_rows(sheet)
        for number, row in enumerate(_stored_rows(self._values, sheet), 1):
            if number > _MOST_ROWS:
                raise ValueError(f"it has over {_MOST_ROWS:,} rows")
            # A formula that was never computed reads as a blank, so a second reading must tell.
            if blanks := [place for place, cell in enumerate(row) if _is_stored_blank(cell)]:
                written = next(cells for at, cells in formulas if at == number)
                if lacking := [written[at] for at in blanks if written[at].data_type == "f"]:
                    fault = f"the formula in {lacking[0].coordinate} has no saved value"
                    yield number, f"{fault}. Open the file in a spreadsheet, and save it."
                    continue
            yield number, self._texts(row)

    def close(self) -> None:
        for book in self._opened:
            book.close()

    def _formula_rows(self, sheet: str) -> Iterator[tuple[int, Any]]:
        """A generator, so that the workbook is opened again only if a row is asked for."""
        yield from enumerate(_stored_rows(self._open(formulas=True), sheet), 1)

    def _texts(self, row: Any) -> list[str]:
        texts = trimmed(map(_text, row))
        self._allowance.spend(len(texts) + sum(map(len, texts)))
        while texts and not texts[-1]:
            texts.pop()
        return texts

    def _open(self, formulas: bool) -> Any:
        try:
            import openpyxl  # type: ignore[import-untyped]
        except ImportError:
            raise BatchError(
                f'{self._path} is a workbook. Run `pip install ".[xlsx]"` in your llmbay clone, '
                f"or {_REMEDY}."
            ) from None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They tell of styles and what saving would lose.
            book = openpyxl.load_workbook(
                self._file, read_only=True, data_only=not formulas, keep_links=False
            )
        self._opened.append(book)
        return book


def _stored_rows(book: Any, sheet: str) -> Iterator[Any]:
    # Some programs declare too small a size, and rows beyond it would be left out.
    book[sheet].reset_dimensions()
    yield from book[sheet].rows


def _is_stored_blank(cell: Any) -> bool:
    """Cells that openpyxl makes up to fill gaps have no row."""
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "row")


def _text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case str():
            text = _ESCAPED_CONTROL.sub(lambda found: chr(int(found[1], 16)), value)
            return text.replace("\r\n", "\n").replace("\r", "\n")
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, cell.number_format)
        case datetime.datetime() if value.time() == datetime.time():
            return str(value.date())
        case _:
            return str(value)


def _number(value: float, number_format: str) -> str:
    """Keeps the formats that change the meaning: percentages, and the zeros of a postcode."""
    if _PERCENT.fullmatch(number_format):
        return f"{value * 100:.15g}%"
    # A spreadsheet shows 15 digits, which hides the noise in a sum such as 0.1 + 0.2.
    text = str(value) if isinstance(value, int) else f"{value:.15g}"
    return text.zfill(len(number_format)) if set(number_format) == {"0"} else text
