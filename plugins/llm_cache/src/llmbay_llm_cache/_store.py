"""Keep replies by digest, within an age and a size."""

from __future__ import annotations

import time
from pathlib import Path

import msgspec

from llmbay import Reply

from ._database import Database
from ._settings import CacheSettings, Mode

RECORDED = b""
"""The account of a recording, which holds no trace of a key."""
_BYTES_IN_USE = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_EVICT_OLDEST = """
DELETE FROM replies
WHERE rowid = (SELECT rowid FROM replies WHERE account != x'' ORDER BY stored LIMIT 1)
"""


class Store:
    def __init__(self, path: Path, mode: Mode) -> None:
        self.path = path
        # Two, so that a look-up never queues behind a write that is waiting for another process.
        self._reader, self._writer = Database(path, mode), Database(path, mode)

    def get(self, request: bytes, account: bytes | None, ttl: float | None) -> Reply | None:
        """With no `account`, a recording comes first, and then the latest reply for any key."""
        with self._reader.connected() as connection:
            rows = connection.execute(
                "SELECT reply FROM replies WHERE request = ? AND account = coalesce(?, account) "
                "AND stored > ? ORDER BY account != x'', stored DESC LIMIT 1",
                (request, account, time.time() - ttl if ttl else 0),
            ).fetchall()
        try:
            return msgspec.json.decode(rows[0][0], type=Reply) if rows else None
        except msgspec.DecodeError:
            return None  # the next answer replaces it

    def put(self, request: bytes, account: bytes, reply: Reply, bounds: CacheSettings) -> None:
        """Recordings are never removed to make room, and do not expire."""
        encoded = msgspec.json.encode(reply.replace(output=None, params={}, records=()))
        room, now = bounds.max_megabytes * 2**20, time.time()
        if account != RECORDED and len(encoded) > room / 2:
            return  # it would push out everything else
        with self._writer.connected() as connection:
            connection.execute(
                "REPLACE INTO replies VALUES (?, ?, ?, ?)", (request, account, now, encoded)
            )
            if account == RECORDED:
                return
            connection.execute(
                "DELETE FROM replies WHERE stored < ? AND account != x''", (now - bounds.ttl,)
            )
            while connection.execute(_BYTES_IN_USE).fetchall()[0][0] > room:
                if not connection.execute(_EVICT_OLDEST).rowcount:
                    break

    def clear(self) -> tuple[int, int]:
        """Remove all but the recordings. Returns how many replies went, and how many stay."""
        with self._writer.connected() as connection:
            removed = connection.execute("DELETE FROM replies WHERE account != x''").rowcount
            return removed, connection.execute("SELECT count(*) FROM replies").fetchall()[0][0]

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
