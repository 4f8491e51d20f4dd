"""Share a few Postgres sessions among any number of users.

A user is given a session beside others, and never waits for one to be free: a session can hold many
locks, and a user may hold its lock for minutes. It stays with that session, so a user who has lost
its lock has also lost the means to write.
"""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, cast

from ._connection import Connection, DatabaseError, Row, Schema
from ._database import Database
from ._forks import ForkAware
lazy from ._postgres import Postgres

_MOST_SESSIONS = 8


class Pool(Database, ForkAware):
    """A Postgres database whose sessions stay open until `close`."""

    def __init__(self, url: str, schema: Schema) -> None:
        Database.__init__(self, url, schema)
        self._closed = False
        self._start_afresh()
        ForkAware.__init__(self)

    def connect(self) -> Connection:
        with self._lock:
            slot = min(self._slots, key=lambda slot: slot.users)
            slot.users += 1
        try:
            return _Share(slot.session(super().connect), lambda: self._leave(slot))
        except BaseException:
            self._leave(slot)
            raise

    def close(self) -> None:
        """From now on, a session ends with its last user."""
        with self._lock:
            self._closed = True
            self._end_unused()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._start_afresh()

    def _start_afresh(self) -> None:
        # The garbage collector may close a forgotten kernel on a thread that holds this lock.
        self._lock = threading.RLock()
        self._slots = [_Slot() for _ in range(_MOST_SESSIONS)]

    def _leave(self, slot: _Slot) -> None:
        with self._lock:
            slot.users -= 1
            if self._closed:
                self._end_unused()

    def _end_unused(self) -> None:
        for slot in self._slots:
            if not slot.users:
                slot.end()


class _Slot:
    def __init__(self) -> None:
        self.users = 0
        self._lock = threading.Lock()
        self._session: Postgres | None = None
        self._failed_at, self._failure = 0.0, ""

    def session(self, connect: Callable[[], Connection]) -> Postgres:
        """One that has just answered, since the server may have gone while it lay idle."""
        asked_at = time.monotonic()
        with self._lock:
            if self._failed_at > asked_at:  # Otherwise each waiter would wait out its own timeout.
                raise DatabaseError(self._failure)
            if self._session:
                with suppress(DatabaseError):
                    self._session.query("SELECT 1")
                    return self._session
                self.end()
            try:
                self._session = cast("Postgres", connect())
            except DatabaseError as error:
                self._failed_at, self._failure = time.monotonic(), str(error)
                raise
            return self._session

    def end(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()


class _Share(Connection):
    def __init__(self, session: Postgres, leave: Callable[[], None]) -> None:
        self._session: Postgres | None = session
        self._leave = leave

    def query(self, statement: str, parameters: Row = ()) -> list[Any]:
        return self._use(lambda session: session.query(statement, parameters))

    def write(self, statement: str, rows: Sequence[Row]) -> None:
        self._use(lambda session: session.write(statement, rows))

    def atomically[T](self, work: Callable[[], T], locks: Iterable[str] = ()) -> T:
        return self._use(lambda session: session.atomically(work, locks))

    def try_lock(self, name: str) -> bool:
        return self._use(lambda session: session.try_lock(name, owner=self))

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            try:
                session.unlock(owner=self)
            finally:
                self.lost = session.lost
                self._leave()

    def _use[T](self, work: Callable[[Postgres], T]) -> T:
        if (session := self._session) is None:
            raise DatabaseError("the connection is closed")
        try:
            return work(session)
        finally:
            self.lost = session.lost
