"""The part of a protocol that reads: payloads in, llmbay's events out."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import msgspec

from llmbay import Event, Finish, FinishReason, LLMError, ProviderState, valid_unicode

from ._sse import MAX_EVENT

NOT_THE_PROTOCOL = (ValueError, TypeError, AttributeError, LookupError)


class Decoder(ABC):
    """Reads one response, streamed or whole. It raises `VendorError` for an error inside it."""

    __slots__ = ("_kept", "ended", "events")

    def __init__(self) -> None:
        self.events: list[Event] = []
        """Filled by `feed`, and emptied by whoever reads it."""
        self.ended = False
        """The protocol's last event has come."""
        self._kept = 0

    @abstractmethod
    def feed(self, payload: bytes) -> bool:
        """Take one event's data, and say whether it was more than a keep-alive."""

    def feed_body(self, body: bytes) -> None:
        """Take a response that is one JSON body, and give one delta for each of its blocks.

        A body that was cut must raise what `parse` raises for it.
        """
        self.feed(body)

    @abstractmethod
    def finish(self) -> Finish | None:
        """How the answer ended, or None unless the server has said that it is whole."""

    @property
    def is_ending(self) -> bool:
        """The server has said how the answer ends, though more events may follow."""
        return self.ended

    def keep(self, size: int) -> None:
        """Account for data that is held here, where the kernel's limits cannot see it."""
        self._kept += size
        if self._kept > MAX_EVENT:
            raise LLMError(f"The reply holds over {MAX_EVENT:,} characters.", code="too_large")

    @staticmethod
    def reason(raw: str, known: Mapping[str, FinishReason]) -> FinishReason:
        name = raw.lower().partition(":")[0]  # Gemini may add a detail: "content_filter: OTHER"
        if name in known:
            return known[name]
        raise LLMError(
            f"The server ended the answer with {raw[:80]!r}, which does not say that it is whole.",
            code="bad_response",
        )


def parse[T](payload: bytes, decoder: msgspec.json.Decoder[T]) -> T:
    try:
        return decoder.decode(payload)
    except ValueError:
        # Half of a surrogate pair is legal in JSON, and only the standard library takes it.
        value: T = msgspec.convert(json.loads(payload.decode(errors="replace")), decoder.type)
        return value


def provider_state(protocol: str, value: Any) -> ProviderState:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return ProviderState(protocol, valid_unicode(text))
