"""What the writer of each protocol does: it gives a stream's events, and the same as one body."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import msgspec

from llmbay import Citation, FinishReason, TokenLogprob, Usage

Json = dict[str, Any]
_PART_OF_A_CHARACTER = re.compile(rb"\\x[89a-f][0-9a-f]")
_ESCAPE = re.compile(rb"\\x([0-9a-f]{2})")


class AnswerWriter(ABC):
    """It is told an answer piece by piece. `take` gives the events so far, and `body` the whole."""

    closing_line: ClassVar[bytes] = b""
    """What follows the last event of a whole answer."""

    def __init__(self, model: str, serial: str) -> None:
        """`serial` goes into the ids of the answer and its parts."""
        self.model, self.serial = model, serial
        self.events: list[Json] = []
        self.default_signature = ""
        """For reasoning that ends without `sign`, and another vendor's citation that needs one."""
        self.own_ending: Json = {}
        """Fields that say more exactly than `end` can why a Messages answer ended."""
        self.citations_sent = 0
        """How many the events that `resume` was given had."""

    @abstractmethod
    def start(self, usage: Usage | None = None) -> None:
        """Begin the answer."""

    @abstractmethod
    def resume(self, sent: Iterable[Json]) -> None:
        """In place of `start`, go on from another server's events, which hold no tool call."""

    @abstractmethod
    def text(self, text: str, is_refusal: bool = False) -> None: ...

    @abstractmethod
    def cite(self, citation: Citation, passage: range) -> None:
        """A source of text that has been written. `passage` counts in all of the answer's text."""

    def end_passage(self) -> None:  # noqa: B027
        """Keep the text before from that after, where a citation belongs to a whole block."""

    @abstractmethod
    def logprobs(self, tokens: Sequence[TokenLogprob]) -> None:
        """Those of all the text, once that has been written."""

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


def openai_annotation(citation: Citation, passage: range, offset: int = 0) -> Json:
    """As Responses spells it, for a text that begins `offset` characters into the answer's."""
    fields = dict(citation.details)
    if not str(fields.get("type")).endswith("citation"):  # Another vendor's fields mean nothing.
        fields = {"type": "url_citation"}
    if fields["type"] == "url_citation":
        place = {"start_index": 0, "end_index": len(passage)}
        fields = {"url": citation.url or "", "title": citation.title or ""} | place | fields
    else:
        fields["filename"] = citation.title
    for name in ("start_index", "end_index", "index"):
        if type(fields.get(name)) is int:
            fields[name] = max(fields[name] + passage.start - offset, 0)
    return fields | ({"content": citation.cited_text} if citation.cited_text else {})


def openai_logprob(token: TokenLogprob) -> Json:
    def entry(each: TokenLogprob) -> Json:
        return {"token": each.token, "logprob": each.logprob, "bytes": list(token_bytes(each))}

    return entry(token) | {"top_logprobs": list(map(entry, token.top))}


def token_bytes(token: TokenLogprob) -> bytes:
    """A token that holds part of a character is spelt with an escape for each such byte."""
    spelt = token.token.encode()
    if not _PART_OF_A_CHARACTER.search(spelt):
        return spelt
    return _ESCAPE.sub(lambda found: bytes.fromhex(found[1]), spelt.removeprefix(b"bytes:"))


def openai_counts(usage: Usage, given: str, made: str) -> Json:
    return {
        f"{given}_tokens": usage.input_tokens,
        f"{made}_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        f"{given}_tokens_details": {"cached_tokens": usage.cached_tokens},
        f"{made}_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
