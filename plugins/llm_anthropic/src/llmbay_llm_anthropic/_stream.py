"""Read a Messages response. Blocks are tracked by index, since some servers overlap them."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from llmbay import (
    Block,
    BlockEnd,
    Finish,
    FinishReason,
    LLMError,
    Opaque,
    PromptCounted,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolCallDelta,
    Usage,
)
from llmbay_llm_http import (
    Decoder,
    VendorError,
    citations_from,
    other_fields,
    parse,
    provider_state,
    usage_from,
)

from ._settings import PROTOCOL

UNBOUND = "llmbay_unbound"
_REASONS: dict[str, FinishReason] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",  # if it is not carried on, the answer is not whole
    "refusal": "refusal",
}
# What the reply has under names of its own. The usage is added once it is complete.
_NOT_DETAILS = frozenset(("type", "role", "content", "model", "stop_reason", "delta", "usage"))


class _Delta(msgspec.Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    citation: Any = None
    stop_reason: str | None = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: dict[str, Any] | None = None
    message: Any = None
    usage: dict[str, Any] | None = None
    error: Any = None


class _Block(msgspec.Struct):
    number: int
    """Its place in the answer; the server's index may come round again."""
    fields: dict[str, Any]
    pieces: list[str] = []
    """Of a signature, or of the input of a server-side tool."""
    citations: list[Any] = []
    has_input: bool = False


class _WrittenBlock(msgspec.Struct):
    type: str
    input: msgspec.Raw = msgspec.Raw(b"{}")


class _WrittenMessage(msgspec.Struct):
    content: list[_WrittenBlock]


_AS_WRITTEN = msgspec.json.Decoder(_WrittenMessage)
_EVENTS = msgspec.json.Decoder(_Event)
_WHOLE = msgspec.json.Decoder(dict[str, Any])


class MessagesDecoder(Decoder):
    def __init__(self, unbound: bool, follows_result: bool) -> None:
        """After a tool's result, Claude may end its turn with nothing to add."""
        super().__init__()
        self._follows_result = follows_result
        self.blocks: list[Block] = []
        """What has been said, in case the turn is paused and has to be sent back."""
        self._said: list[str] = []
        self._mark = {UNBOUND: True} if unbound else {}
        self._open: dict[int, _Block] = {}
        self._usage: dict[str, Any] = {}
        self._details: dict[str, Any] = {}
        self._model: str | None = None
        self._reason: str | None = None
        self._blocks_begun = 0
        self.has_calls = False

    def feed(self, payload: bytes) -> bool:
        if len(payload) < 16 and payload.strip() == b"[DONE]":  # added by some gateways
            return False
        event = parse(payload, _EVENTS)
        if event.type == "content_block_delta" and event.delta:
            self._add(event.index, event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self.keep(len(payload))
            self._start(event.index, event.content_block)
        elif event.type == "content_block_stop":
            self._stop(event.index)
        elif event.type == "message_start":
            self._begin(event.message)
        elif event.type == "message_delta":
            self._note(event.delta.stop_reason if event.delta else None, event.usage)
            self.keep(len(payload))
            fields = parse(payload, _WHOLE)
            self._details |= other_fields(fields | (fields.get("delta") or {}), _NOT_DETAILS)
        elif event.type == "message_stop":
            self._end()
        elif event.type == "message":  # a whole body, sent as one event
            self.feed_body(payload)
        elif event.error or event.type == "error":
            raise VendorError(payload)
        else:
            return False
        return True

    def feed_body(self, body: bytes) -> None:
        message = parse(body, _WHOLE)
        if message.get("error") or message.get("type") == "error":
            raise VendorError(body)
        self._begin(message, body)
        self._end()

    def _begin(self, message: dict[str, Any], body: bytes = b"") -> None:
        if self._blocks_begun:
            raise LLMError("The server began the answer a second time.", code="truncated")
        self._model, self._details = message.get("model"), other_fields(message, _NOT_DETAILS)
        content = message.get("content") or ()
        inputs = _inputs(content, body)
        for fields in content:
            if fields["type"] == "tool_use":
                named = fields.get("id"), fields.get("name")
                self.events.append(ToolCallDelta(self._blocks_begun, next(inputs), *named))
                self._blocks_begun, self.has_calls = self._blocks_begun + 1, True
            else:
                self._start(-1, fields)
                self._stop(-1)
        self._note(message.get("stop_reason"), message.get("usage"))
        if (usage := usage_from(self._usage, _usage)) and usage.input_tokens:
            self.events.append(PromptCounted(msgspec.structs.replace(usage, output_tokens=0)))

    def _start(self, index: int, fields: dict[str, Any]) -> None:
        if index in self._open and self._open[index].fields == fields:  # said twice
            return
        self._stop(index)
        block = self._open[index] = _Block(self._blocks_begun, fields)
        self._blocks_begun += 1
        if fields["type"] == "tool_use":
            self.has_calls = True
            self.events.append(
                ToolCallDelta(block.number, "", fields.get("id"), fields.get("name"))
            )
        elif fields["type"] in ("text", "thinking"):
            self._add(index, _Delta(fields.get("text"), fields.get("thinking")))

    def _add(self, index: int, delta: _Delta) -> None:
        if delta.text:
            self._said.append(delta.text)
            self.events.append(TextDelta(delta.text))
        elif delta.thinking:
            self._said.append(delta.thinking)
            self.events.append(ReasoningDelta(delta.thinking))
        elif piece := delta.partial_json or delta.signature:
            block = self._open[index]
            if block.fields["type"] == "tool_use":
                block.has_input = True
                self.events.append(ToolCallDelta(block.number, piece))
            else:
                self.keep(len(piece))
                block.pieces.append(piece)
        elif delta.citation and index in self._open:
            self.keep(len(str(delta.citation)))
            self._open[index].citations.append(delta.citation)

    def _stop(self, index: int) -> None:
        if (block := self._open.pop(index, None)) is None:
            return
        fields, kind, joined = block.fields, block.fields["type"], "".join(block.pieces)
        if kind == "tool_use":
            if fields.get("input") and not block.has_input:
                self.events.append(ToolCallDelta(block.number, json.dumps(fields["input"])))
        elif kind == "text":
            citations = citations_from(fields.get("citations")) + citations_from(block.citations)
            self._close(BlockEnd("text", citations=citations))
        elif kind == "thinking":
            # Thinking with no signature would be refused, so it keeps no state and stays behind.
            signature = joined or fields.get("signature")
            signed = {"type": kind, "signature": signature} | self._mark
            self._close(
                BlockEnd("reasoning", provider_state(PROTOCOL, signed) if signature else None)
            )
        elif kind == "redacted_thinking":
            self._close(BlockEnd("reasoning", provider_state(PROTOCOL, fields | self._mark)))
        else:
            with contextlib.suppress(ValueError):  # cut by the token limit, which the reason says
                whole = fields | {"input": json.loads(joined)} if joined else fields
                self._close(BlockEnd("opaque", provider_state(PROTOCOL, whole)))

    def _close(self, end: BlockEnd) -> None:
        self.events.append(end)
        if end.kind != "opaque":
            kind = Text if end.kind == "text" else Reasoning
            self.blocks.append(kind("".join(self._said), end.state))
            self._said = []
        elif end.state:
            self.blocks.append(Opaque(end.state))

    def _note(self, reason: str | None, usage: dict[str, Any] | None) -> None:
        if reason == "schema_enforcement_failed":
            raise LLMError("The server could not hold the model to the schema.", "invalid_output")
        self._reason = reason or self._reason
        self._usage |= {name: count for name, count in (usage or {}).items() if count is not None}

    def _end(self) -> None:
        for index in list(self._open):
            self._stop(index)
        self.ended = True

    def finish(self) -> Finish | None:
        if not (self.ended and self._reason):
            return None
        return Finish(
            self.reason(self._reason, _REASONS),
            usage_from(self._usage, _usage),
            self._reason,
            self._model,
            details=self._details | other_fields({"usage": self._usage or None}, ()),
            may_be_empty=self._follows_result and self._reason == "end_turn",
        )


def _inputs(content: Iterable[dict[str, Any]], body: bytes) -> Iterator[str]:
    """Each call's arguments, as written if possible, since parsing rounds long decimals."""
    try:
        blocks = _AS_WRITTEN.decode(body).content
        inputs = [bytes(block.input).decode() for block in blocks if block.type == "tool_use"]
    except ValueError:
        inputs = [json.dumps(each.get("input")) for each in content if each["type"] == "tool_use"]
    yield from ("{}" if written == "null" else written for written in inputs)


def _usage(counts: dict[str, Any]) -> Usage:
    read, written = (counts.get(f"cache_{kind}_input_tokens", 0) for kind in ("read", "creation"))
    return Usage(
        counts["input_tokens"] + read + written,
        counts["output_tokens"],
        read,
        written,
        (counts.get("output_tokens_details") or {}).get("thinking_tokens") or 0,
        (counts.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0,
    )
