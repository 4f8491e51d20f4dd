"""Decide whether anything is going to come on stdin, for a command that can do without it.

A slow pipeline and a pipe that a launcher forgot to close look alike from the reading end. They
differ in who holds the other end: a process beside this one, or one that started it.
"""

import contextlib
import io
import os
import re
import select
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from ._terminal import note

PATIENCE = 5  # seconds


def is_abandoned() -> bool:
    """Whether stdin has stayed silent and belongs to whoever started this process."""
    if _is_readable(PATIENCE):
        return False
    ours = os.fstat(sys.stdin.fileno())
    if stat.S_ISSOCK(ours.st_mode) or any(_can_write(pid, ours) for pid in _ancestors()):
        note(
            f"Nothing came on stdin in {PATIENCE} s, so the prompt goes alone. "
            "Add - to wait for input, or redirect stdin from /dev/null to skip this wait."
        )
        return True
    note("Waiting for piped input. If there is none, redirect stdin from /dev/null.")
    return False


def input_came_late() -> bool:
    return _is_readable(0) and bool(sys.stdin.buffer.read(1))


def _is_readable(seconds: float) -> bool:
    if sys.platform == "win32":  # Windows cannot poll a pipe, so it is always read.
        return True
    try:
        return bool(select.select([sys.stdin], [], [], seconds)[0])
    except io.UnsupportedOperation:  # A stream in memory has no descriptor to poll.
        return True


def _ancestors() -> Iterator[int]:
    """Only Linux lists a process's ancestors. Elsewhere, every pipe is waited for."""
    pid = os.getpid()
    with contextlib.suppress(OSError):
        while parent := re.search(
            rb"\nPPid:\s*([1-9]\d*)", Path(f"/proc/{pid}/status").read_bytes()
        ):
            yield (pid := int(parent[1]))


def _can_write(pid: int, pipe: os.stat_result) -> bool:
    for link in Path(f"/proc/{pid}/fd").glob("*"):
        with contextlib.suppress(OSError):  # The process may have closed the file meanwhile.
            # The link's own mode says how the file was opened.
            if link.lstat().st_mode & stat.S_IWUSR and os.path.samestat(link.stat(), pipe):
                return True
    return False
