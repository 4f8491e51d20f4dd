"""Choose the reader for an input file. What the rows' fields mean is not decided here."""

import re
from dataclasses import dataclass
from pathlib import Path

from ._errors import BatchError, other_format
from ._fields import Header, Rows
from ._json import json_rows
from ._packed import unpacked
from ._table import SEPARATORS, Quoting, table_rows
from ._text import TextFile
lazy from ._workbook import workbook_rows

_ZIP = b"PK\x03\x04"
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_OTHER_FORMATS = {
    rb"PAR1\x15": "a Parquet file",
    rb"ARROW1\0|FEA1.*\0|\xff\xff\xff\xff": "an Arrow or Feather file",
    rb"Obj\x01": "an Avro file",
    rb"ORC.{0,8}\0": "an ORC file",
    rb"\x89HDF": "an HDF5 file",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"SQLite format 3\0": "an SQLite database",
    rb"\xd0\xcf\x11\xe0": "an old Office file such as .xls, or a workbook with a password",
    rb"%PDF-": "a PDF document",
    rb"\{\\rtf": "an RTF document",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|table)": "an HTML page",
    rb"(\xef\xbb\xbf)?\s*<\?xml": "an XML document",
    rb"BZh\d1AY&SY": "a bzip2 file",
    rb"\xfd7zXZ": "an xz file",
    rb"\x28\xb5\x2f\xfd": "a Zstandard file",
    rb"7z\xbc\xaf": "a 7-Zip archive",
    rb"Rar!\x1a": "a RAR archive",
    rb".{257}ustar(\0|  \0)": "a tar archive",
}


@dataclass(frozen=True)
class InputFile:
    path: Path
    encoding: str | None = None
    quoting: Quoting | None = None
    sheet: str | None = None

    def __str__(self) -> str:
        return str(self.path)

    def place(self, number: int) -> str:
        """Where a row starts, in the words of the program that shows the file."""
        return f"{'row' if self._suffix in _WORKBOOK_SUFFIXES else 'line'} {number}"

    def rows(self, header: Header) -> Rows:
        if self.quoting not in (None, "csv", "none"):
            raise BatchError(f"quoting is 'csv' or 'none', and not {self.quoting!r}.")
        with unpacked(self.path) as file:
            start = file.peek(512)[:512]
            for signature, kind in _OTHER_FORMATS.items():
                if re.match(signature, start, re.DOTALL):
                    raise other_format(self.path, kind)
            if start.startswith(_ZIP) or self._suffix in _WORKBOOK_SUFFIXES:
                yield from workbook_rows(file, self.path, header, self.sheet)
                return
            if self.sheet is not None:
                raise BatchError(f"{self} is not a workbook, so it has no sheets. Name none.")
            with TextFile(file, self.path, self.encoding) as text:
                if self._suffix in SEPARATORS:
                    yield from table_rows(text.lines(), header, self._suffix, self.quoting)
                else:
                    yield from json_rows(text, self._suffix)

    @property
    def _suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix
