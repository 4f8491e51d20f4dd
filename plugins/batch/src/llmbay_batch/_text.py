"""Turn a file's bytes into text, within limits. An encoding is named and never guessed."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from ._errors import BatchError
from ._packed import Binary

MAX_LINE = 64 * 2**20  # characters
UNDECODED = re.compile("[\udc80-\udcff]")
_BYTE_ORDER_MARKS = {
    (codecs.BOM_UTF8,): "utf-8",
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}


class TextFile:
    def __init__(self, file: Binary, path: Path, encoding: str | None) -> None:
        self.path, self._encoding = path, encoding or "UTF-8"
        self._lines_read = 0
        start = file.peek(4)
        try:
            self._file = io.TextIOWrapper(file, self._encoding, errors="surrogateescape")
        except LookupError:
            raise BatchError(
                f"There is no text encoding {encoding!r}. Name one such as cp1252 or utf-16."
            ) from None
        marked = next((e for marks, e in _BYTE_ORDER_MARKS.items() if start.startswith(marks)), "")
        if not codecs.lookup(self._encoding).name.startswith(marked):
            raise BatchError(
                f"{path} is {marked.upper()} text, and not {self._encoding}. "
                f"Pass --encoding {marked} (encoding={marked!r})."
            )

    def lines(self) -> Iterator[str]:
        while line := self._file.readline(MAX_LINE + 1):
            if len(line) > MAX_LINE:
                raise BatchError(
                    f"{self.path}, line {self._lines_read + 1} is over {MAX_LINE:,} characters. "
                    "Shorten it, or put each row on a line of its own."
                )
            if not self._lines_read:
                line = line.removeprefix("\ufeff")
                if "\0" in line[:8]:  # as in UTF-16 without a mark, and most binary formats
                    raise self._undecodable(1)
            self._check(line)
            self._lines_read += 1
            yield line

    def read(self, most: int) -> str:
        """Up to `most` characters of what `lines` has not yet given."""
        text = self._file.read(most)
        self._check(text)
        self._lines_read += text.count("\n")
        return text

    def _check(self, text: str) -> None:
        if not text.isascii() and (found := UNDECODED.search(text)):
            raise self._undecodable(self._lines_read + text.count("\n", 0, found.start()) + 1)

    def _undecodable(self, line: int | None) -> BatchError:
        return BatchError(
            f"{self.path}{f', line {line}' if line else ''} is not {self._encoding} text. Name its "
            "encoding with --encoding (encoding=), such as cp1252 for a Western Windows file, or "
            'save it as UTF-8 (in a spreadsheet, as "CSV UTF-8").'
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._file.close()
        if isinstance(error, UnicodeError):  # Some decoders cannot escape what they fail on.
            raise self._undecodable(None) from None
