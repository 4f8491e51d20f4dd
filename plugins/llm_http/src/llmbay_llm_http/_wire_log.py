"""Append requests and responses to the file that `LLMBAY_WIRE_LOG` names, without any key."""

import asyncio
import json
import logging
import os
import stat
import uuid
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from llmbay import Host, Secret, start_thread

from ._outgoing import Outgoing

_MOST_KEPT = 2**24  # bytes of one response
_HIDDEN = "[hidden]"
# Any other header of a request may be a gateway's token, under whatever name.
_PLAIN_HEADERS = {
    "accept",
    "accept-encoding",
    "anthropic-beta",
    "anthropic-version",
    "content-length",
    "content-type",
    "host",
    "user-agent",
}
_PLAIN_QUERY = {"alt", "api-version"}
_SECRET_WORDS = ("auth", "cookie", "key", "location", "secret", "session")


class _UnwritableFiles(set[str]):
    """Those of which a kernel has warned."""


class WireLog:
    """One exchange's two lines. A response is written whole, since a chunk could end in a key."""

    def __init__(self, host: Host, file: str, secrets: list[Secret]) -> None:
        self._host, self._file, self._secrets = host, file, secrets
        self._id, self._body, self._size = uuid.uuid4().hex[:12], bytearray(), 0

    async def request(self, request: Outgoing) -> None:
        headers = self._hiding(request.headers, _PLAIN_HEADERS)
        query = "&".join(map("=".join, self._hiding(request.url.query, _PLAIN_QUERY).items()))
        url = f"{request.url.origin()}{request.url.raw_path}{'?' if query else ''}{query}"
        line = {"kind": "request", "method": request.method, "url": self._redact(url)}
        await self._write(line | {"headers": headers}, request.body)

    async def copy(self, next_chunk: Callable[[], Awaitable[bytes]]) -> bytes:
        chunk = await next_chunk()
        self._size += len(chunk)
        if self._size <= _MOST_KEPT:
            self._body += chunk
        return chunk

    async def response(self, status: int | None, headers: Mapping[str, str]) -> None:
        """As much as was read. There is no status if no response came."""
        headers = {name.lower(): value for name, value in headers.items()}
        shown = {
            name: _HIDDEN if any(word in name for word in _SECRET_WORDS) else self._redact(value)
            for name, value in headers.items()
        }
        line = {"kind": "response", "status": status, "headers": shown, "bytes": self._size}
        await self._write(line, self._body)

    def _hiding(self, fields: Mapping[str, str], plain: set[str]) -> dict[str, str]:
        """What is hidden here is also hidden wherever the server repeats it."""
        hidden = [value for name, value in fields.items() if name not in plain]
        self._secrets += [Secret(value.rpartition(" ")[2]) for value in hidden]
        return {name: value if name in plain else _HIDDEN for name, value in fields.items()}

    def _redact(self, text: str) -> str:
        for secret in self._secrets:
            text = secret.redact(text)
        return text

    async def _write(self, line: dict[str, Any], body: bytes | bytearray) -> None:
        head = {"time": datetime.now(UTC).isoformat(), "id": self._id}

        def write() -> None:
            whole = head | line | {"body": self._redact(body.decode(errors="replace"))}
            _append(self._file, f"{json.dumps(whole)}\n".encode())

        try:
            await asyncio.wrap_future(start_thread(write, "llmbay-wire-log", may_be_green=True))
        except OSError as error:
            if self._file not in (told := self._host.per_kernel(_UnwritableFiles)):
                told.add(self._file)
                message = f"LLMBAY_WIRE_LOG cannot be written ({error}). Name a file of your own."
                self._host.record("wire_log_failed", message, level=logging.WARNING)


def _append(file: str, line: bytes) -> None:
    def open_private(path: str, flags: int) -> int:
        return os.open(path, flags, 0o600)

    # Unbuffered, so that a line is one write, and those of several processes do not mix.
    with open(os.path.expanduser(file), "ab", buffering=0, opener=open_private) as log:
        mode = os.fstat(log.fileno()).st_mode
        if stat.S_ISREG(mode) and mode & 0o077:
            Path(log.name).chmod(0o600)
        log.write(line)
