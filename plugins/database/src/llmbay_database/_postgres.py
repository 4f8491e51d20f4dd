"""A connection to Postgres. Its locks are the session's, so it is never opened a second time."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ._connection import Conflict, Connection, DatabaseError, Row, Schema
from ._forks import ForkAware

# With these, each side notices within half a minute that the other's machine has gone.
_CLIENT_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
    "fallback_application_name": "llmbay",
}
_SESSION = """
SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;
SET tcp_user_timeout = 30000; SET synchronous_commit = on; SET extra_float_digits = 3;
SET lock_timeout = 30000; SET default_transaction_isolation = 'read committed'
"""
# Locks are shared by a whole database, and tables are not.
_LOCK_KEY = "hashtextextended(concat(current_schema(), ' ', ?::text), 0)"
_VERSIONS = "CREATE TABLE llmbay_schemas (name TEXT PRIMARY KEY, version INTEGER NOT NULL)"
_SET_VERSION = (
    "INSERT INTO llmbay_schemas VALUES (?, ?) "
    "ON CONFLICT (name) DO UPDATE SET version = excluded.version"
)


class Postgres(Connection, ForkAware):
    def __init__(self, url: str, schema: Schema) -> None:
        self._in_use = threading.RLock()
        self._socket: int | None = None
        self._lock_owners: dict[str, object] = {}
        ForkAware.__init__(self)
        given = _parse(url)
        self._passwords = [value for key, value in given.items() if "password" in key and value]
        settings: dict[str, Any] = _CLIENT_DEFAULTS | given | {"client_encoding": "utf8"}
        self._server = self._translated(lambda: psycopg.connect(autocommit=True, **settings))
        self._socket = self._server.fileno()
        try:
            self._use(lambda: self._prepare(schema))
        except BaseException:
            self.close()
            raise

    def query(self, statement: str, parameters: Row = ()) -> list[Any]:
        return self._use(lambda: self._execute(statement, parameters).fetchall())

    def write(self, statement: str, rows: Sequence[Row]) -> None:
        def write_all() -> None:
            if len(rows) == 1:
                self._execute(statement, rows[0])
                return
            with self._server.transaction(), self._server.cursor() as cursor:
                # One by one, because a failure in psycopg's pipeline mode is also logged.
                for row in rows:
                    cursor.execute(_in_psycopg_style(statement), row)

        self._use(write_all)

    def atomically[T](self, work: Callable[[], T], locks: Iterable[str] = ()) -> T:
        def in_transaction() -> T:
            with self._server.transaction():
                # A process that is suspended here must not hold up the others for long.
                self._execute("SET LOCAL idle_in_transaction_session_timeout = '5s'")
                for name in sorted(locks):  # in one order, or two could wait for each other
                    self._execute(f"SELECT pg_advisory_xact_lock({_LOCK_KEY})", [name])
                return work()

        return self._use(in_transaction)

    def try_lock(self, name: str, owner: object = None) -> bool:
        """Those who share a session each name an `owner`, since the server takes them for one."""

        def take() -> bool:
            if name in self._lock_owners:
                return self._lock_owners[name] is owner
            self._lock_owners[name] = owner  # Noted first, so that an interrupt leaks no lock.
            [(taken,)] = self._execute(f"SELECT pg_try_advisory_lock({_LOCK_KEY})", [name])
            if not taken:
                del self._lock_owners[name]
            return bool(taken)

        return self._use(take)

    def unlock(self, owner: object) -> None:
        """Free that owner's locks, if need be by ending the session."""
        with self._in_use:
            for name in [name for name, its in self._lock_owners.items() if its is owner]:
                try:
                    self.query(f"SELECT pg_advisory_unlock({_LOCK_KEY})", [name])
                except DatabaseError:
                    self.close()
                del self._lock_owners[name]

    def close(self) -> None:
        with self._in_use:
            if self._socket is None:
                return
            if self._lock_owners:  # the server would free them too, but only a moment later
                with suppress(DatabaseError):
                    self.query("SELECT pg_advisory_unlock_all()")
            self._socket, self.lost = None, True
            self._server.close()

    def after_fork(self, in_child: bool) -> None:
        if not in_child:
            return
        if self._socket is not None and not self._server.closed:
            # The child's copy of the socket would keep the session, and its locks, alive.
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), self._socket, inheritable=False)
        self._socket, self._in_use = None, threading.RLock()

    def _execute(self, statement: str, parameters: Row = ()) -> psycopg.Cursor[Any]:
        return self._server.execute(_in_psycopg_style(statement), parameters)

    def _prepare(self, schema: Schema) -> None:
        self._server.execute(_SESSION)
        if not schema.statements_after(self._version(schema) or 0):
            return
        with self._server.transaction():
            self._execute(f"SELECT pg_advisory_xact_lock({_LOCK_KEY})", ["llmbay_schemas"])
            if (version := self._version(schema)) is None:
                self._execute(_VERSIONS)
            for statement in schema.statements_after(version or 0):
                self._server.execute(statement)
            self._execute(_SET_VERSION, [schema.name, len(schema.versions)])

    def _version(self, schema: Schema) -> int | None:
        """None if there is no table of versions yet."""
        # Read from the catalog, because a lookup by name may remember that there was none.
        table = "tablename = 'llmbay_schemas' AND schemaname = ANY (current_schemas(false))"
        if not self._execute(f"SELECT 1 FROM pg_tables WHERE {table}").fetchone():
            return None
        row = self._execute("SELECT version FROM llmbay_schemas WHERE name = ?", [schema.name])
        version: int = (row.fetchone() or [0])[0]
        return version

    def _use[T](self, work: Callable[[], T]) -> T:
        with self._in_use:
            if self._socket is None:
                raise DatabaseError("the connection is closed, or was made before a fork")
            try:
                return self._translated(work)
            finally:
                self.lost = self._server.closed

    def _translated[T](self, work: Callable[[], T]) -> T:
        try:
            return work()
        except psycopg.errors.UniqueViolation:
            raise Conflict("a row with that key exists") from None
        except (psycopg.Error, UnicodeError) as error:
            reason = str(error)
        # Raised out here, so that the driver's error, which holds the settings, is not attached.
        for password in self._passwords:
            reason = reason.replace(password, "***")
        raise DatabaseError(
            f"{reason.partition(chr(10))[0].rstrip('.')}. Check that the server is up, and the "
            "URL, the password and the user's rights"
        )


def _parse(url: str) -> dict[str, Any]:
    with suppress(psycopg.Error, UnicodeError):  # its message would quote the URL
        return conninfo_to_dict(url)
    raise DatabaseError("its URL is malformed. Check its parameters, and write % as %25")


def _in_psycopg_style(statement: str) -> str:
    return statement.replace("%", "%%").replace("?", "%s")
