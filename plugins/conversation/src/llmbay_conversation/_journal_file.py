"""The journal of a named conversation: one SQLite file that only its owner can read.

`append` returns once the entries are on the disk. The file is open and locked only during a
turn, so an idle conversation holds nothing and sees what other processes have added.
"""

from __future__ import annotations

import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

import msgspec

from llmbay import LLMError

from ._entries import FORMAT, Entry, decode, encode
from ._errors import ConversationBusy, JournalError
from ._history import History
from ._journal import Decide, Journal

_FOLDER, _SUFFIX = "conversations", ".sqlite"
_LONGEST_STEM = 230  # file systems take 255 bytes, and SQLite adds suffixes of its own
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS journal (id INTEGER PRIMARY KEY, time REAL, entry TEXT);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def names_in(home: Path) -> list[str]:
    return sorted(unquote(path.stem) for path in (home / _FOLDER).glob(f"*{_SUFFIX}"))


def _stem(name: str) -> str:
    # Capitals are escaped too: on some file systems Bob would otherwise read bob's journal.
    stem = re.sub(r"[^a-z0-9_-]+", lambda m: "%" + m[0].encode(errors="replace").hex("%"), name)
    if not stem or len(stem) > _LONGEST_STEM or not name.isprintable():
        raise LLMError(
            f"{name[:60]!r} cannot name a conversation. Use a short line of text, or None to "
            "keep the conversation in memory.",
            code="invalid_request",
        )
    return stem


class FileJournal(Journal):
    def __init__(self, home: Path, name: str) -> None:
        super().__init__()
        self._name, self._path = name, home / _FOLDER / f"{_stem(name)}{_SUFFIX}"
        self._held: sqlite3.Connection | None = None
        self._last_id, self._last_time = 0, 0.0
        with self.current():
            pass

    async def refresh(self) -> None:
        with self.current():
            pass

    def update(self, decide: Decide) -> None:
        with self._database() as database:
            self._catch_up(database)
            rows = [(time.time(), encode(entry).decode()) for entry in decide(self.history)]
            with database:
                database.executemany("INSERT INTO journal (time, entry) VALUES (?, ?)", rows)
            self._catch_up(database)

    def entries(self) -> list[tuple[float, Entry]]:
        if not self._path.exists():
            return []
        with self._database() as database:
            rows = database.execute("SELECT time, entry FROM journal ORDER BY id")
            return [(at, decode(entry)) for at, entry in rows]

    @contextmanager
    def current(self) -> Iterator[History]:
        with self._lock:
            if self._path.exists():
                with self._database() as database:
                    self._catch_up(database)
            yield self.history

    @contextmanager
    def driving(self) -> Iterator[None]:
        with super().driving(), ExitStack() as held:
            with self._database() as database:
                held.enter_context(self._file_lock())
                # The write-ahead log saves two of three flushes. Another connection can keep it
                # from starting, and then it starts with the next turn.
                with suppress(sqlite3.OperationalError):
                    database.execute("PRAGMA journal_mode = WAL")
                self._held = self._connect()
                held.callback(self._let_go, self._held)
                self._catch_up(self._held)
            yield

    def _file_lock(self) -> AbstractContextManager[object]:
        import filelock  # slow to import, and only a turn on the disk needs it

        lock = filelock.FileLock(self._path.with_suffix(".lock"), mode=0o600, thread_local=False)
        try:
            return lock.acquire(blocking=False)
        except filelock.Timeout:
            raise ConversationBusy(
                f"The conversation {self._name!r} is in use: another process, or another object "
                "in this one, is in the middle of a turn. Wait for that to end, or stop it.",
                code="invalid_request",
            ) from None

    def _let_go(self, database: sqlite3.Connection) -> None:
        with self._lock:
            self._held = None
            database.close()

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, ExitStack() as opened:
                yield self._held or opened.enter_context(closing(self._connect()))
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            raise self._error(f"{error}. Check the file, its permissions and the disk") from error

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._path.parent.mkdir(0o700, exist_ok=True)
        with suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)
        with ExitStack() as on_failure:
            database = sqlite3.connect(self._path, timeout=30, check_same_thread=False)
            on_failure.callback(database.close)
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise self._error(
                    f"it has format {version}, and this llmbay reads up to {FORMAT}. Upgrade llmbay"
                )
            database.executescript("PRAGMA synchronous = FULL;" + ("" if version else _SCHEMA))
            on_failure.pop_all()
        return database

    def _catch_up(self, database: sqlite3.Connection) -> None:
        """Apply the entries that are new, whoever wrote them."""
        last = database.execute("SELECT time FROM journal WHERE id = ?", [self._last_id]).fetchone()
        if self._last_id and last != (self._last_time,):
            raise self._error("it was deleted or replaced. Open the conversation again")
        new = "SELECT id, time, entry FROM journal WHERE id > ? ORDER BY id"
        for number, at, entry in database.execute(new, [self._last_id]).fetchall():
            self.history.apply(decode(entry))
            self._last_id, self._last_time = number, at

    def _error(self, reason: str) -> JournalError:
        return JournalError(
            f"The journal {self._path} cannot be used: {reason}.", "invalid_request"
        )
