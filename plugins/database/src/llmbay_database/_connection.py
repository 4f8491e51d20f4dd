"""What both kinds of database offer. Every method blocks, and any thread may call it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

Row = Sequence[Any]


class DatabaseError(Exception):
    """The message gives the cause and the remedy, and leaves naming the database to the caller."""


class Conflict(DatabaseError):
    """A row with that key exists, and nothing was written."""


class Schema(NamedTuple):
    """For each version, from 1 up, the statements that lead to it from the one before."""

    name: str
    versions: Sequence[Sequence[str]]

    def statements_after(self, version: int) -> list[str]:
        if version > len(self.versions):
            raise DatabaseError(
                f"it has format {version}, and this llmbay reads up to {len(self.versions)}. "
                "Upgrade llmbay"
            )
        return [statement for upgrade in self.versions[version:] for statement in upgrade]


class Connection(ABC):
    """Statements mark their parameters with `?`, and hold no other question mark."""

    lost = False
    """The server has gone, and with it any lock. Nothing more can be done on this connection."""

    @abstractmethod
    def query(self, statement: str, parameters: Row = ()) -> list[Any]:
        """The rows of a statement that reads."""

    @abstractmethod
    def write(self, statement: str, rows: Sequence[Row]) -> None:
        """Run the statement for all of the rows or none. On return they are on the disk."""

    @abstractmethod
    def atomically[T](self, work: Callable[[], T], locks: Iterable[str] = ()) -> T:
        """Keep all that `work` writes or none. Work that names the same lock takes turns."""

    @abstractmethod
    def try_lock(self, name: str) -> bool:
        """Take a lock until the connection closes. A SQLite file has one lock for all names."""

    @abstractmethod
    def close(self) -> None:
        """On return, its locks are free."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
