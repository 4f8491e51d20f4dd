"""Locks that belong to an open file, and so hold whatever else the process opens and closes.

SQLite's own locks belong to the process. It loses them all when any code in it closes the same
file, as a tool does that searches a folder. Another process then takes itself for the last user
and deletes the write-ahead log, with all that is still to be written there.
"""

import os
import sqlite3
import struct
import sys
import time
from pathlib import Path

PATIENCE = 30  # seconds to wait for another connection's transaction

if sys.platform == "win32":
    import msvcrt

    def try_lock(descriptor: int) -> bool:
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def try_lock(descriptor: int) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def open_private(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


if sys.platform == "linux":
    # The bytes that SQLite locks to say that a file is in use: https://sqlite.org/walformat.html
    _DATABASE_IN_USE, _INDEX_IN_USE = (0x40000002, 510), (128, 1)

    def _lock_bytes(descriptor: int, kind: int, span: tuple[int, int]) -> None:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, 0, *span, 0))

    class Guard:
        """Doubles SQLite's locks. Within `with`, no other guarded connection is at work."""

        JOURNAL_MODE = "wal"  # which saves two of three flushes

        def __init__(self, path: Path) -> None:
            self._path, self._file = path, open_private(path)
            self._index: int | None = None

        def __enter__(self) -> None:
            give_up = time.monotonic() + PATIENCE
            while not try_lock(self._file):
                if time.monotonic() > give_up:
                    raise sqlite3.OperationalError("database is locked")
                time.sleep(0.001)

        def __exit__(self, *exception: object) -> None:
            unlock(self._file)

        def keep_log(self) -> None:
            """Let nobody delete the write-ahead log or rebuild its index."""
            _lock_bytes(self._file, fcntl.F_RDLCK, _DATABASE_IN_USE)
            self._index = os.open(f"{self._path.resolve()}-shm", os.O_RDONLY)
            _lock_bytes(self._index, fcntl.F_RDLCK, _INDEX_IN_USE)

        def release_log(self) -> None:
            _lock_bytes(self._file, fcntl.F_UNLCK, _DATABASE_IN_USE)
            if self._index is not None:
                os.close(self._index)
                self._index = None

        def close(self) -> None:
            os.close(self._file)

else:

    class Guard:
        """Windows loses no locks. Other systems do without the log, and so hold none for long."""

        JOURNAL_MODE = "wal" if sys.platform == "win32" else "delete"

        def __init__(self, path: Path) -> None:
            if not path.exists():
                os.close(open_private(path))

        def __enter__(self) -> None: ...
        def __exit__(self, *exception: object) -> None: ...
        def keep_log(self) -> None: ...
        def release_log(self) -> None: ...
        def close(self) -> None: ...
