"""The rows of one run and their records, in a temporary database so that memory stays flat.

It is also a snapshot: saving the input during a run changes nothing in that run.
"""

import sqlite3
from collections.abc import Iterator
from typing import Self

import msgspec

from ._errors import BatchError
from ._fields import Fields

_encode, _decode = msgspec.json.encode, msgspec.json.decode


class RowStore:
    def __init__(self) -> None:
        # An empty name makes a private file that goes away with the process, however that ends.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript("""
            PRAGMA journal_mode = OFF;
            CREATE TABLE rows (number INTEGER PRIMARY KEY, line INTEGER, fields BLOB);
            CREATE TABLE records (number INTEGER PRIMARY KEY, record BLOB);
            CREATE TABLE open (digest TEXT, number INTEGER, PRIMARY KEY (digest, number))
                WITHOUT ROWID;
        """)

    def add(self, number: int, line: int, digest: str, fields: Fields) -> None:
        self._db.execute("INSERT INTO rows VALUES (?, ?, ?)", (number, line, _encode(fields)))
        self._db.execute("INSERT INTO open VALUES (?, ?)", (digest, number))

    def claim(self, digest: str, earlier_number: object) -> int | None:
        """The number of an unclaimed row with this content. Rows may have moved, and may repeat."""
        same = "SELECT number FROM open WHERE digest = ?"
        found = (
            self._db.execute(f"{same} AND number = ?", (digest, str(earlier_number))).fetchone()
            or self._db.execute(f"{same} LIMIT 1", (digest,)).fetchone()
        )
        if not found:
            return None
        self._db.execute("DELETE FROM open WHERE digest = ? AND number = ?", (digest, *found))
        return int(found[0])

    def keep(self, record: Fields) -> None:
        self._db.execute("INSERT INTO records VALUES (?, ?)", (record["row"], _encode(record)))

    def unanswered(self) -> Iterator[tuple[int, int, Fields]]:
        """The number, line and fields of each row without a record."""
        query = "SELECT * FROM rows WHERE number NOT IN (SELECT number FROM records) ORDER BY 1"
        for number, line, fields in self._db.execute(query):
            yield number, line, _decode(fields)

    def records(self) -> Iterator[Fields]:
        for (record,) in self._db.execute("SELECT record FROM records ORDER BY number"):
            yield _decode(record)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._db.close()
        if isinstance(error, sqlite3.OperationalError):
            raise BatchError(
                f"The batch's temporary file failed: {error}. Free some space, or point TMPDIR "
                "at a larger disk, and run the batch again."
            ) from error
