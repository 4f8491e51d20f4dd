"""Where a named conversation's rows are: a SQLite file of its own, or a table in Postgres."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from llmbay import Host, LLMError
from llmbay_conversation_settings import Pools, database_url
from llmbay_database import Database, DatabaseError, Schema

from ._errors import JournalError

_FOLDER, _SUFFIX = "conversations", ".sqlite"
_LONGEST_STEM = 230  # file systems take 255 bytes, and SQLite adds suffixes of its own
_IN_A_FILE = Schema(
    "conversation",
    [["CREATE TABLE IF NOT EXISTS journal (id INTEGER PRIMARY KEY, time REAL, entry TEXT)"]],
)
_IN_POSTGRES = Schema(
    "conversation",
    [
        [
            "CREATE TABLE llmbay_journal (conversation TEXT, id BIGINT, "
            "time DOUBLE PRECISION NOT NULL, entry TEXT NOT NULL, PRIMARY KEY (conversation, id))",
            "CREATE INDEX llmbay_journal_names ON llmbay_journal (conversation) WHERE id = 1",
        ]
    ],
)


class Store(NamedTuple):
    """Rows are (id, time, entry), numbered from 1. Both statements take `key` first."""

    name: str
    database: Database
    key: tuple[str, ...]
    rows_from: str
    insert: str


def store_of(host: Host, name: str) -> Store:
    stem = _stem(name)  # the same names are good in both stores
    if url := database_url(host):
        return Store(
            name,
            host.per_kernel(Pools).at(url, _IN_POSTGRES),
            (name,),
            "SELECT id, time, entry FROM llmbay_journal WHERE conversation = ? AND id >= ? "
            "ORDER BY id",
            "INSERT INTO llmbay_journal (conversation, id, time, entry) VALUES (?, ?, ?, ?)",
        )
    return Store(
        name,
        Database(host.home / _FOLDER / f"{stem}{_SUFFIX}", _IN_A_FILE),
        (),
        "SELECT id, time, entry FROM journal WHERE id >= ? ORDER BY id",
        "INSERT INTO journal (id, time, entry) VALUES (?, ?, ?)",
    )


def names_in(host: Host) -> list[str]:
    if not (url := database_url(host)):
        return sorted(unquote(path.stem) for path in (host.home / _FOLDER).glob(f"*{_SUFFIX}"))
    database = host.per_kernel(Pools).at(url, _IN_POSTGRES)
    try:
        with database.connect() as connection:
            rows = connection.query("SELECT conversation FROM llmbay_journal WHERE id = 1")
    except DatabaseError as error:
        message = f"The journals in {database} cannot be listed: {error}."
        raise JournalError(message, code="invalid_request") from error
    return sorted(name for (name,) in rows)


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
