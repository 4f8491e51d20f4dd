"""The output file, which is also the only memory of what is finished.

Records are appended as they finish. The file is otherwise changed only by renaming a whole
copy over it, so a crash can damage nothing but the record that was being appended.
"""

import contextlib
import csv
import os
import re
import shutil
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import msgspec
lazy import filelock

from ._errors import BatchError
from ._fields import Fields
from ._prompts import as_text
from ._records import FINGERPRINT, FORMAT, OUTCOME
from ._table import SEPARATORS, allow_long_cells
from ._text import UNDECODED

_JSONL_SUFFIXES = (".jsonl", ".ndjson")
_RECORD_START = '{"row":'
_OUR_COLUMNS = {"row", "error_code", "fingerprint"}
_MOST_COLUMNS = 16_384  # what a spreadsheet can hold
_FORMULA = re.compile(r"[\t\r]|\s*[=@+\-＝＠＋－]")
_SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


class OutputFile:
    def __init__(self, path: Path) -> None:
        suffix = path.suffix.lower()
        if suffix not in (*SEPARATORS, *_JSONL_SUFFIXES):
            raise BatchError(f"{path} must end in .jsonl, .csv or .tsv, which decides its format.")
        if not path.parent.is_dir():
            raise BatchError(f"There is no folder {path.parent} for the output. Create it.")
        self.name, self._path = str(path), path.resolve()
        self._separator = SEPARATORS.get(suffix)
        self._columns: dict[str, None] = {"row": None}

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        lock = filelock.FileLock(self._beside("lock"), blocking=False, thread_local=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise BatchError(
                f"Another batch is writing {self.name}. Wait for it, or choose another output."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def add_columns(self, names: Iterable[str]) -> None:
        if self._separator:
            self._columns.update(dict.fromkeys(map(_cell, names)))
            if len(self._columns) > _MOST_COLUMNS:
                raise BatchError(f"The rows have over {_MOST_COLUMNS:,} fields. Write JSONL.")

    def read(self) -> Iterator[tuple[int, Fields, re.Match[str]]]:
        """Each whole record with its line and fingerprint. A torn last one is left out."""
        if not self._path.exists():
            return
        with self._path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            for line, record in self._table(file) if self._separator else self._objects(file):
                written = str(record.get("fingerprint"))
                if (version := re.match(r"v(\d+)-", written)) and int(version[1]) > FORMAT:
                    raise BatchError(f"{self.name} was written by a newer llmbay. Upgrade llmbay.")
                if not (fingerprint := FINGERPRINT.fullmatch(written)):
                    raise self._foreign(line)
                yield line, record, fingerprint

    def _objects(self, file: TextIO) -> Iterator[tuple[int, Fields]]:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    yield number, msgspec.json.decode(line, type=dict)
            except ValueError, RecursionError:
                start = line.rstrip("\0\r\n")[: len(_RECORD_START)]  # a power cut can leave zeros
                if not _RECORD_START.startswith(start) or any(map(str.strip, file)):
                    raise self._foreign(number) from None

    def _table(self, file: TextIO) -> Iterator[tuple[int, Fields]]:
        allow_long_cells()
        reader = csv.reader(file, delimiter=self._separator or ",", strict=True)
        names: list[str] = []
        line = 1
        try:
            for cells in filter(any, reader):
                if UNDECODED.search("".join(cells)):
                    raise csv.Error
                if not names and set(cells) >= _OUR_COLUMNS and len(set(cells)) == len(cells):
                    names = cells
                    self.add_columns(names)
                elif len(cells) == len(names) and cells[names.index("fingerprint")].strip("\0"):
                    yield line, dict(zip(names, cells, strict=True))
                else:
                    raise csv.Error
                line = reader.line_num + 1
        except csv.Error:
            if not names or any(map(str.strip, file)) or self._ends_a_record_from(line, file):
                raise self._foreign(line) from None

    def _ends_a_record_from(self, first_line: int, file: TextIO) -> bool:
        """Tells a torn record from a stray quote that has swallowed whole ones."""
        file.seek(0)
        rest = (text for number, text in enumerate(file, 1) if number >= first_line)
        return any(FINGERPRINT.search(text) and text.endswith("\n") for text in rest)

    def _foreign(self, line: int) -> BatchError:
        return BatchError(
            f"{self.name}, line {line} is not as a batch wrote it, so the file was left alone. "
            "Choose another output, or remove that line."
        )

    async def replace(self, records: AsyncIterable[Fields]) -> None:
        draft = self._beside("draft")
        try:
            # Without the byte-order mark, Excel reads UTF-8 as a legacy encoding.
            encoding = "utf-8-sig" if self._separator else "utf-8"
            with draft.open("w", encoding=encoding, newline="") as file:
                if self._path.exists():
                    shutil.copymode(self._path, draft)
                write = self._writer(file, header=True)
                async for record in records:
                    write(record)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)

    @contextlib.contextmanager
    def appending(self) -> Iterator[Callable[[Fields], object]]:
        with self._path.open("a", encoding="utf-8", newline="", buffering=1) as file:
            yield self._writer(file, header=False)

    def _writer(self, file: TextIO, header: bool) -> Callable[[Fields], object]:
        if not self._separator:
            return lambda record: file.write(f"{as_text(record)}\n")
        # The fingerprint comes last, where it shows that the record is whole.
        names = [*(self._columns | dict.fromkeys(OUTCOME))]
        names = [*(name for name in names if name != "fingerprint"), "fingerprint"]
        table = csv.DictWriter(file, names, delimiter=self._separator, quoting=csv.QUOTE_ALL)
        if header:
            table.writeheader()
        return lambda record: table.writerow({_cell(k): _cell(v) for k, v in record.items()})

    def _beside(self, purpose: str) -> Path:
        return self._path.with_name(f".{self._path.name}.{purpose}")


def _cell(value: Any) -> str:
    """The value as text that no spreadsheet will run as a formula."""
    text = as_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text
