"""What the writer of each protocol does: it gives a stream's events, and the same as one body."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

import msgspec

from llmbay import FinishReason, Usage

Json = dict[str, Any]


class AnswerWriter(ABC):
    """It is told an answer piece by piece. `take` gives the events so far, and `body` the whole."""

    closing_line: ClassVar[bytes] = b""
    """What follows the last event of a whole answer."""

    def __init__(self, model: str, serial: str) -> None:
        """`serial` goes into the ids of the answer and its parts."""
        self.model, self.serial = model, serial
        self.events: list[Json] = []
        self.default_signature = ""
        """For reasoning that ends without `sign`."""

    @abstractmethod
    def start(self, usage: Usage | None = None) -> None:
        """Begin the answer."""

    @abstractmethod
    def resume(self, sent: Iterable[Json]) -> None:
        """In place of `start`, go on from another server's events, which hold no tool call."""

    @abstractmethod
    def text(self, text: str, is_refusal: bool = False) -> None: ...

    @abstractmethod
    def reasoning(self, text: str) -> None: ...

    @abstractmethod
    def sign(self, signature: str) -> None:
        """End the reasoning that is being written with this, or else add it as hidden reasoning."""

    @abstractmethod
    def call(self, call_id: str, name: str) -> None: ...

    @abstractmethod
    def arguments(self, fragment: str) -> None:
        """More of the latest call."""

    @abstractmethod
    def own_block(self, fields: Json) -> None:
        """A whole block that only this protocol has, such as a search run by the server."""

    @abstractmethod
    def end(self, reason: FinishReason, usage: Usage | None) -> None: ...

    @abstractmethod
    def body(self) -> Json:
        """The answer that has ended. Raises ValueError if only a stream can carry it."""

    def take(self) -> bytes:
        events, self.events = self.events, []
        return b"".join(map(self.frame, events))

    @staticmethod
    def frame(event: Json) -> bytes:
        data = b"data: %b\n\n" % msgspec.json.encode(event)
        return b"event: %b\n%b" % (event["type"].encode(), data) if "type" in event else data


def openai_counts(usage: Usage, given: str, made: str) -> Json:
    return {
        f"{given}_tokens": usage.input_tokens,
        f"{made}_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        f"{given}_tokens_details": {"cached_tokens": usage.cached_tokens},
        f"{made}_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
