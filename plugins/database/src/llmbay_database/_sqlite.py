"""A connection to a SQLite file that only its owner can read."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ._connection import Conflict, Connection, DatabaseError, Row, Schema
from ._file_locks import PATIENCE, Guard, open_private, try_lock, unlock
from ._forks import ForkAware


class SQLite(Connection, ForkAware):
    def __init__(self, path: Path, schema: Schema) -> None:
        self._path, self._schema = path, schema
        self._in_use = threading.RLock()
        self._opened: tuple[sqlite3.Connection, Guard] | None = None
        self._lock_file: int | None = None
        self._closed = False
        ForkAware.__init__(self)
        self._use(lambda database: None)

    def query(self, statement: str, parameters: Row = ()) -> list[Any]:
        return self._use(lambda database: database.execute(statement, parameters).fetchall())

    def write(self, statement: str, rows: Sequence[Row]) -> None:
        def write_all(database: sqlite3.Connection) -> None:
            if len(rows) == 1:
                database.execute(statement, rows[0])
                return
            if database.in_transaction:
                database.executemany(statement, rows)
                return
            with database:
                database.execute("BEGIN IMMEDIATE")
                database.executemany(statement, rows)

        self._use(write_all)

    def atomically[T](self, work: Callable[[], T], locks: Iterable[str] = ()) -> T:
        def in_transaction(database: sqlite3.Connection) -> T:
            with database:
                database.execute("BEGIN IMMEDIATE")  # which is every lock at once
                return work()

        return self._use(in_transaction)

    def try_lock(self, name: str) -> bool:
        def take(database: sqlite3.Connection) -> bool:
            if self._lock_file is None:
                descriptor = open_private(self._path.with_suffix(".lock"))
                if not try_lock(descriptor):
                    os.close(descriptor)
                    return False
                self._lock_file = descriptor
            return True

        return self._use(take)

    def close(self) -> None:
        with self._in_use:
            self._closed = True
            self._shut()
            if (descriptor := self._lock_file) is not None:
                self._lock_file = None
                unlock(descriptor)
                os.close(descriptor)

    def before_fork(self) -> None:
        # SQLite's memory of an open file would mislead the child. The next use opens it again.
        self._in_use.acquire()
        self._shut()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._closed = True
            if self._lock_file is not None:
                os.close(self._lock_file)  # the lock stays with the parent, and dies with it
                self._lock_file = None
        self._in_use.release()

    def _use[T](self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            with self._in_use:
                if self._closed:
                    raise DatabaseError("the connection is closed, or was made before a fork")
                database, guard = self._opened = self._opened or self._open()
                if database.in_transaction:  # `atomically` holds the guard
                    return work(database)
                with guard:
                    return work(database)
        except sqlite3.IntegrityError as error:
            raise Conflict(str(error)) from error
        # A damaged file can make the text of SQLite's own error undecodable.
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            reason = f"{error!s:.200}. Check the file, its permissions and the disk"
            raise DatabaseError(reason) from error

    def _open(self) -> tuple[sqlite3.Connection, Guard]:
        if not (folder := self._path.parent).is_dir():
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
        with ExitStack() as on_failure:
            guard = Guard(self._path)
            on_failure.callback(guard.close)
            with guard, ExitStack() as on_failure_within:
                database = sqlite3.connect(
                    self._path, timeout=PATIENCE, isolation_level=None, check_same_thread=False
                )
                on_failure_within.callback(database.close)
                on_failure_within.callback(guard.release_log)
                self._prepare(database, guard)
                on_failure_within.pop_all()
            on_failure.pop_all()
        return database, guard

    def _prepare(self, database: sqlite3.Connection, guard: Guard) -> None:
        def upgrades() -> list[str]:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            return self._schema.statements_after(version)

        database.execute("PRAGMA synchronous = FULL")
        if upgrades():
            with database:
                database.execute("BEGIN IMMEDIATE")
                for statement in upgrades():  # asked again, now that nobody else can write
                    database.execute(statement)
                database.execute(f"PRAGMA user_version = {len(self._schema.versions)}")
        if database.execute("PRAGMA journal_mode").fetchone() != (guard.JOURNAL_MODE,):
            # Another program's connection can keep the mode from changing, and either mode works.
            with suppress(sqlite3.OperationalError):
                database.execute(f"PRAGMA journal_mode = {guard.JOURNAL_MODE}")
            upgrades()  # a read, which opens a log that has just been started
            if database.execute("PRAGMA journal_mode").fetchone() != ("wal",):
                return
        guard.keep_log()

    def _shut(self) -> None:
        if self._opened:
            (database, guard), self._opened = self._opened, None
            with ExitStack() as stack:
                stack.callback(guard.close)
                with suppress(sqlite3.OperationalError):  # what was written is safe in the log
                    stack.enter_context(guard)
                    guard.release_log()
                database.close()
                guard.release_log()
