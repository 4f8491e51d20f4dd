"""One connection to the cache's SQLite file, safe across threads and forks."""

import contextlib
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

from ._settings import Mode

_APPLICATION = int.from_bytes(b"llmc")
_FORMAT = 1
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS replies (
    request BLOB NOT NULL, account BLOB NOT NULL, stored REAL NOT NULL, reply BLOB NOT NULL,
    PRIMARY KEY (request, account)
);
CREATE INDEX IF NOT EXISTS by_age ON replies (stored);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {_FORMAT};
COMMIT;
"""
_IDENTITY = """
SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_master)
FROM pragma_application_id, pragma_user_version
"""


class Unusable(Exception):
    """The file cannot be used. The message says why."""


class Database:
    def __init__(self, path: Path, mode: Mode) -> None:
        self._path, self._mode = path, mode
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        _databases.add(self)

    @contextlib.contextmanager
    def connected(self) -> Iterator[sqlite3.Connection]:
        """The connection, for this thread alone. A transaction ends with the block."""
        try:
            with self._lock:
                self._connection = self._connection or self._connect()
                with self._connection:
                    yield self._connection
        except (sqlite3.Error, OSError) as error:
            raise Unusable(str(error)) from None

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _connect(self) -> sqlite3.Connection:
        writing = self._mode != "replay"
        if writing:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                # Exclusive: opening and closing a file that exists would drop SQLite's locks.
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        uri = f"{self._path.as_uri()}?mode={'rw' if writing else 'ro'}"
        connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(connection.close)
            application, version, has_tables = connection.execute(_IDENTITY).fetchone()
            if has_tables and application != _APPLICATION:
                raise Unusable("it is another program's database")
            if version > _FORMAT:
                raise Unusable(f"it is in format {version}, which takes a newer llmbay")
            if writing:
                self._prepare(connection, is_new=not has_tables)
            on_failure.pop_all()
        return connection

    def _prepare(self, connection: sqlite3.Connection, is_new: bool) -> None:
        self._path.chmod(0o600)
        if is_new:
            connection.executescript(_SCHEMA)
        if self._mode == "on":  # a recording stays one file, which can be read where it lies
            with contextlib.suppress(sqlite3.OperationalError):  # another process is doing it
                connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")


_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    # A child would inherit SQLite's notes of the locks that it holds, but not the locks.
    _forking.held = held = contextlib.ExitStack()
    for database in list(_databases):
        held.enter_context(database._lock)
        database._disconnect()


def _after_fork() -> None:
    _forking.held.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
