"""Pass a stream on as its server wrote it, for as long as middleware lets the same through."""

from typing import Any

import msgspec

from llmbay import Delta, ReasoningDelta, TextDelta, ToolCallDelta
from llmbay_llm_http import Tape

from ._json import parse
from ._reading import Asked

Said = TextDelta | ReasoningDelta


class _Head(msgspec.Struct, gc=False):
    type: str | None = None


_HEAD = msgspec.json.Decoder(_Head)


class Playback:
    """Releases a tape's frames as the deltas that were read from them come out of the chain."""

    def __init__(self, tape: Tape, asked: Asked) -> None:
        self.tape = tape
        self.unsent: list[Said] = []
        """Deltas that are confirmed, but whose frames have not gone out."""
        self._names_events = asked.forwarded.protocol != "chat"
        self._wants_usage = asked.wants_usage
        self._released = self._scanned = 0
        self._expected: list[Said] = []
        self._is_holding = False

    @property
    def has_more(self) -> bool:
        frames = self.tape.frames
        if self._is_holding or self._scanned == len(frames):
            return False
        _, events, is_ending = frames[self._scanned]
        return len(events) == 1 and type(events[0]) is TextDelta and not is_ending

    def confirm(self, delta: Said) -> bytes | None:
        """The frames that may go out now, or None if this is not what the server said next."""
        if not self._expect() or self._expected.pop() != delta:
            return None
        if self._expected or self._is_holding:
            self.unsent.append(delta)
            return b""
        self.unsent.clear()
        return self._release(self._scanned)

    def rest(self) -> bytes | None:
        """All that is left, unless middleware has kept back a delta."""
        if self._expect() or not self.tape.frames:
            return None
        frames = self._release(len(self.tape.frames), is_last=True)
        is_closed = self._names_events or self.tape.frames[-1][0].strip() == b"[DONE]"
        return frames if is_closed else frames + b"data: [DONE]\n\n"

    def opening(self) -> list[dict[str, Any]]:
        """Releases the server's first event, for its id, if that is unsent and says nothing."""
        if self._released or not (self._names_events and self.tape.frames):
            return []
        data, events, _ = self.tape.frames[0]
        is_opening = _event_name(data) in ("response.created", "message_start")
        if not is_opening or any(isinstance(event, Delta) for event in events):
            return []
        self._released = 1
        return [parse(data)]

    def sent(self) -> list[dict[str, Any]]:
        return [parse(data) for data, _, _ in self.tape.frames[: self._released] if b"{" in data]

    def _expect(self) -> bool:
        """Move on to the next frame that has text or reasoning, and say whether there is one."""
        frames = self.tape.frames
        while not self._expected and self._scanned < len(frames):
            _, events, is_ending = frames[self._scanned]
            self._scanned += 1
            self._is_holding |= is_ending
            for event in reversed(events):
                if type(event) is ToolCallDelta:
                    self._is_holding = True
                elif isinstance(event, (TextDelta, ReasoningDelta)) and event.text:
                    self._expected.append(event)
        return bool(self._expected)

    def _release(self, end: int, is_last: bool = False) -> bytes:
        pieces = []
        for data, _, _ in self.tape.frames[self._released : end]:
            if b"\n" in data:
                data = data.replace(b"\n", b"\ndata:")
            if self._names_events and (name := _event_name(data)):
                pieces.append(b"event: %b\n" % name.encode())
            elif is_last and not self._wants_usage and _is_only_usage(data):
                continue
            pieces.append(b"data:%b\n\n" % data)
        self._released = end
        return b"".join(pieces)


def _event_name(data: bytes) -> str | None:
    if b"{" not in data:  # Some gateways add [DONE] to any protocol.
        return None
    name: str | None = parse(data.replace(b"\ndata:", b" "), _HEAD).type
    return name if name and name.isprintable() else None


def _is_only_usage(data: bytes) -> bool:
    chunk = parse(data.replace(b"\ndata:", b" ")) if b'"usage"' in data else {}
    return bool(chunk.get("usage") and not chunk.get("choices"))
