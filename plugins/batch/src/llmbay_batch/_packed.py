"""Open compressed input, and refuse what unpacks to far more than its size.

A file is measured by unpacking it once and keeping nothing. That is quick beside reading its rows,
and does not trust the sizes that the file declares.
"""

import contextlib
import gzip
import io
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ._errors import BatchError

Binary = io.BufferedReader | gzip.GzipFile

_ALWAYS_ALLOWED = 32 * 2**20  # bytes
_MOST_GROWTH = 200  # times the file's size
_TAG_WEIGHT = 50  # bytes; an XML tag costs far more to parse and hold than its few characters
_GZIP = b"\x1f\x8b"


class Allowance:
    """Counts what comes out of a compressed file, and raises when that is too much."""

    def __init__(self, path: Path, remedy: str) -> None:
        self._path, self._remedy = path, remedy
        self._left = max(_ALWAYS_ALLOWED, _MOST_GROWTH * path.stat().st_size)

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise BatchError(
                f"{self._path} unpacks to over {_ALWAYS_ALLOWED // 2**20} MiB and over "
                f"{_MOST_GROWTH} times its size. If you trust it, {self._remedy}."
            )

    def drain(self, file: IO[bytes] | gzip.GzipFile, tag_weight: int = 0) -> None:
        while chunk := file.read(2**20):
            self.spend(len(chunk) + tag_weight * chunk.count(b"<"))


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[Binary]:
    """The file or, if it is gzipped, the file within."""
    with path.open("rb") as file:
        if not file.peek(2).startswith(_GZIP):
            yield file
            return
        if not file.seekable():
            raise BatchError(f"{path} is a pipe of gzipped data. Pipe it through gunzip.")
        with gzip.GzipFile(fileobj=file) as within:
            try:
                Allowance(path, "unpack it with gunzip first").drain(within)
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise BatchError(
                    f"{path} is a damaged gzip file ({error}). Copy or compress it again."
                ) from None
            within.rewind()
            yield within


def measure_zip(archive: zipfile.ZipFile, allowance: Allowance) -> None:
    for member in archive.infolist():
        # Other methods are unpacked with no bound on memory, and no spreadsheet uses them.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile("it is compressed by an unusual method")
        member.file_size = sys.maxsize  # or else reading would end at the declared size
        with archive.open(member) as file:
            allowance.drain(file, _TAG_WEIGHT)
