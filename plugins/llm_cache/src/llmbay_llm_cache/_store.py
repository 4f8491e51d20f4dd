"""Keep replies by digest, within an age and a size."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from llmbay import ErrorCode, Reply

from ._database import Database
from ._settings import CacheSettings, Mode

RECORDED = b""
"""The account of a recording, which holds no trace of a key."""
_FIND = """
SELECT reply FROM replies WHERE request = ? AND account = coalesce(?, account) AND stored > ?
ORDER BY account != x'', stored DESC LIMIT 1
"""
_BYTES_IN_USE = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_EVICT_OLDEST = """
DELETE FROM replies
WHERE rowid = (SELECT rowid FROM replies WHERE account != x'' ORDER BY stored LIMIT 1)
"""


class Refusal(msgspec.Struct, frozen=True):
    """A server's word that a request is too big. A run goes on from that with a smaller one."""

    code: ErrorCode
    said: str
    status: int | None
    vendor_message: str | None


class Store:
    def __init__(self, path: Path, mode: Mode) -> None:
        self.path = path
        # Two, so that a look-up never queues behind a write that is waiting for another process.
        self._reader, self._writer = Database(path, mode), Database(path, mode)

    def get(self, request: bytes, account: bytes | None, ttl: float | None) -> Reply | None:
        return _decoded(self.get_rows([(request, account)], ttl)[0], Reply)

    def get_refusal(self, request: bytes) -> Refusal | None:
        return _decoded(self.get_rows([(request, RECORDED)], None)[0], Refusal)

    def get_rows(
        self, wanted: Iterable[tuple[bytes, bytes | None]], ttl: float | None
    ) -> list[bytes | None]:
        """With no account, a recording comes first, and then the latest row for any key."""
        since = time.time() - ttl if ttl else 0
        with self._reader.connected() as connection:
            found = [connection.execute(_FIND, (*each, since)).fetchall() for each in wanted]
        return [rows[0][0] if rows else None for rows in found]

    def put(self, request: bytes, account: bytes, reply: Reply, bounds: CacheSettings) -> None:
        encoded = msgspec.json.encode(reply.replace(output=None, params={}, records=()))
        self.put_rows([(request, account, encoded)], bounds)

    def put_refusal(self, request: bytes, refusal: Refusal, bounds: CacheSettings) -> None:
        self.put_rows([(request, RECORDED, msgspec.json.encode(refusal))], bounds)

    def put_rows(self, rows: Sequence[tuple[bytes, bytes, bytes]], bounds: CacheSettings) -> None:
        """Recordings are never removed to make room, and do not expire."""
        room, now = bounds.max_megabytes * 2**20, time.time()
        is_recording = all(account == RECORDED for _, account, _ in rows)
        if not is_recording and sum(len(encoded) for *_, encoded in rows) > room / 2:
            return  # it would push out everything else
        with self._writer.connected() as connection:
            connection.executemany(
                "REPLACE INTO replies VALUES (?, ?, ?, ?)",
                [(request, account, now, encoded) for request, account, encoded in rows],
            )
            if is_recording:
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


def _decoded[T](stored: bytes | None, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(stored, type=kind) if stored else None
    except msgspec.DecodeError:
        return None  # the next answer replaces it
