"""Cut a response body into the payloads of its server-sent events.

It works on bytes and splits only at CR and LF, so no character can be cut or taken for a line
end. A body that is plain JSON, from a server that ignored `stream`, is one payload.
"""

from __future__ import annotations

import codecs

from llmbay import LLMError

MAX_EVENT = 64 * 2**20  # bytes
# Events that gateways add, which are no part of any protocol's answer and need not be JSON.
_CHATTER = {b"ping", b"keepalive", b"keep-alive", b"heartbeat", b"status", b"progress"}


class EventReader:
    def __init__(self) -> None:
        self.error: bytes | None = None
        """The payload of an event named `error`, at which reading stops."""
        self.head = b""
        """How the body began."""
        self._is_json = self._after_cr = self._begun = False
        self._name = b""
        self._line = bytearray()
        self._data: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        if not self._begun:
            chunk = self._begin(chunk)
        if self._after_cr or b"\r" in chunk:
            chunk = self._with_plain_line_ends(chunk)
        lines = [chunk] if self._is_json else chunk.split(b"\n")
        rest = lines.pop()
        if lines and self._line:
            lines[0] = bytes(self._line + lines[0])
            self._line.clear()
        if rest:
            self._line += rest
        payloads, data = [], self._data
        for line in lines:
            if line[:5] == b"data:":
                data.append(line[5:])
            elif line:
                if line[:6] == b"event:":
                    self._name = line[6:].strip()
            elif self._name == b"error":
                self.error = b"\n".join(data)
                break
            else:
                if data and self._name not in _CHATTER:
                    payloads.append(b"\n".join(data))
                data.clear()
                self._name = b""
        self._size = 0 if payloads or not (data or self._line) else self._size + len(chunk)
        if self._size > MAX_EVENT:
            raise LLMError(f"The server sent an event of over {MAX_EVENT:,} bytes.", "too_large")
        return payloads

    def end(self) -> list[bytes]:
        """What was left without its blank line. It may be whole, or cut anywhere."""
        return [bytes(self._line)] if self._is_json else self.feed(b"\n\n\n")

    def _begin(self, chunk: bytes) -> bytes:
        chunk = self.head + chunk
        if codecs.BOM_UTF8.startswith(chunk):
            self.head = chunk
            return b""
        chunk = chunk.removeprefix(codecs.BOM_UTF8).lstrip()
        self.head, self._begun, self._is_json = chunk[:4096], bool(chunk), chunk[:1] in (b"{", b"[")
        return chunk

    def _with_plain_line_ends(self, chunk: bytes) -> bytes:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
