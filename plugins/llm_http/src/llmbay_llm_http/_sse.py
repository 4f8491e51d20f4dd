"""Cut a response body into the payloads of its server-sent events.

It works on bytes and splits only at CR and LF, so no character can be cut or taken for a line
end. A body that is plain JSON is one payload.
"""

import codecs

from llmbay import LLMError

MAX_EVENT = 64 * 2**20  # bytes
_CR, _LF = b"\r\n"  # as numbers, which are found several times faster
# Events that gateways add, which are no part of any protocol's answer and need not be JSON.
_CHATTER = {b"ping", b"keepalive", b"keep-alive", b"heartbeat", b"status", b"progress"}


class EventReader:
    __slots__ = ("_after_cr", "_begun", "_unfinished", "error", "head", "is_json")

    def __init__(self) -> None:
        self.error: bytes | None = None
        """The payload of an event named `error`, at which reading stops."""
        self.head = b""
        """How the body began."""
        self.is_json = self._after_cr = self._begun = False
        self._unfinished = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        if not self._begun:
            chunk = self._begin(chunk)
        if self.is_json:
            self._hold(chunk)
            return []
        if self._after_cr or _CR in chunk:
            chunk = self._with_plain_line_ends(chunk)
        if self._unfinished:
            chunk = self._joined(chunk)
        complete, _, rest = chunk.rpartition(b"\n\n")
        if rest:
            self._unfinished += rest
        payloads = []
        # Looking for one byte takes a tenth as long as looking for two.
        for event in complete.split(b"\n\n") if _LF in complete else (complete,):
            is_one_line = event[:5] == b"data:" and _LF not in event
            payload = event[5:] if is_one_line else self._data_of(event)
            if self.error is not None:
                break
            if payload and not payload.isspace():
                payloads.append(payload)
        return payloads

    def end(self) -> list[bytes]:
        """What was left without its blank line. It may be whole, or cut anywhere."""
        return [bytes(self._unfinished)] if self.is_json else self.feed(b"\n\n\n")

    def _joined(self, chunk: bytes) -> bytes:
        """Nothing until an event is complete, so that a long one is not searched over and over."""
        self._hold(chunk)
        if self._unfinished.find(b"\n\n", -len(chunk) - 1) < 0:
            return b""
        held, self._unfinished = self._unfinished, bytearray()
        return bytes(held)

    def _hold(self, chunk: bytes) -> None:
        self._unfinished += chunk
        if len(self._unfinished) > MAX_EVENT:
            message = f"The server sent an event of over {MAX_EVENT:,} bytes."
            raise LLMError(message, code="too_large")

    def _data_of(self, event: bytes) -> bytes | None:
        name, data = b"", []
        for line in event.split(b"\n"):
            if line[:5] == b"data:":
                data.append(line[5:])
            elif line[:6] == b"event:":
                name = line[6:].strip()
        if name == b"error":
            self.error = b"\n".join(data)
        return None if name in _CHATTER else b"\n".join(data)

    def _begin(self, chunk: bytes) -> bytes:
        chunk = self.head + chunk
        if codecs.BOM_UTF8.startswith(chunk):
            self.head = chunk
            return b""
        chunk = chunk.removeprefix(codecs.BOM_UTF8).lstrip()
        self.head, self._begun, self.is_json = chunk[:4096], bool(chunk), chunk[:1] in (b"{", b"[")
        return chunk

    def _with_plain_line_ends(self, chunk: bytes) -> bytes:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
