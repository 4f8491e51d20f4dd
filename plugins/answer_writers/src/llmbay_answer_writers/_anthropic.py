"""Write an answer of Anthropic's Messages protocol."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from llmbay import Citation, FinishReason, TokenLogprob, Usage

from ._writer import AnswerWriter, Json

_REASONS = {"length": "max_tokens", "refusal": "refusal", "content_filter": "refusal"}


class MessagesWriter(AnswerWriter):
    def __init__(self, model: str, serial: str) -> None:
        super().__init__(model, serial)
        self._message: Json = {"id": f"msg_{serial}", "type": "message", "role": "assistant"}
        self._message |= {"model": model, "stop_reason": None, "stop_sequence": None}
        self._blocks: list[tuple[Json, list[str]]] = []
        """How each block began, and the pieces that followed."""
        self._open: str | None = None

    def start(self, usage: Usage | None = None) -> None:
        message: Json = self._message | {"content": [], "usage": _counts(usage)}
        self.events.append({"type": "message_start", "message": message})

    def resume(self, sent: Iterable[Json]) -> None:
        for event in sent:
            if event.get("type") == "content_block_start":
                self._blocks.append((event["content_block"], []))
                self._open = event["content_block"]["type"]
            elif event.get("type") == "content_block_stop":
                self._open = None
            self.citations_sent += bool((event.get("delta") or {}).get("citation"))

    def text(self, text: str, is_refusal: bool = False) -> None:
        if self._open != "text":
            self._begin({"type": "text", "text": ""})
        self._write("text_delta", "text", text)

    def cite(self, citation: Citation, passage: range) -> None:
        if self._open != "text":
            self._begin({"type": "text", "text": ""})
        fields = _location(citation, self.default_signature)
        block = self._blocks[-1][0]
        block["citations"] = block.get("citations") or []
        block["citations"].append(fields)
        self._event("delta", delta={"type": "citations_delta", "citation": fields})

    def end_passage(self) -> None:
        if self._open == "text":
            self._stop()

    def logprobs(self, tokens: Sequence[TokenLogprob]) -> None:
        """This protocol has none."""

    def reasoning(self, text: str) -> None:
        if self._open != "thinking":
            self._begin({"type": "thinking", "thinking": "", "signature": ""})
        self._write("thinking_delta", "thinking", text)

    def sign(self, signature: str) -> None:
        if self._open == "thinking":
            self._stop(signature)
        else:
            self.own_block({"type": "redacted_thinking", "data": signature})

    def call(self, call_id: str, name: str) -> None:
        self._begin({"type": "tool_use", "id": call_id, "name": name, "input": {}})

    def arguments(self, fragment: str) -> None:
        self._write("input_json_delta", "partial_json", fragment)

    def own_block(self, fields: Json) -> None:
        self._begin(fields)
        self._stop()

    def end(self, reason: FinishReason, usage: Usage | None) -> None:
        self._stop()
        has_calls = any(block["type"] == "tool_use" for block, _ in self._blocks)
        clean = "tool_use" if has_calls else "end_turn"
        ending = {"stop_reason": _REASONS.get(reason, clean), "stop_sequence": None}
        ending |= self.own_ending
        self._message |= ending | {"usage": _counts(usage)}
        self.events.append({"type": "message_delta", "delta": ending, "usage": _counts(usage)})
        self.events.append({"type": "message_stop"})

    def body(self) -> Json:
        return self._message | {"content": [_whole(*block) for block in self._blocks]}

    def _begin(self, block: Json) -> None:
        self._stop()
        self._blocks.append((dict(block), []))
        self._open = block["type"]
        self._event("start", content_block=block)

    def _write(self, kind: str, field: str, text: str) -> None:
        self._blocks[-1][1].append(text)
        self._event("delta", delta={"type": kind, field: text})

    def _stop(self, signature: str = "") -> None:
        if self._open == "thinking" and (signature := signature or self.default_signature):
            self._blocks[-1][0]["signature"] = signature
            self._event("delta", delta={"type": "signature_delta", "signature": signature})
        if self._open:
            self._event("stop")
        self._open = None

    def _event(self, kind: str, **fields: Any) -> None:
        index = len(self._blocks) - 1
        self.events.append({"type": f"content_block_{kind}", "index": index, **fields})


def _location(citation: Citation, signature: str) -> Json:
    fields = citation.details
    if not str(fields.get("type")).endswith("_location"):
        fields = {"type": "web_search_result_location", "encrypted_index": signature}
    title = "document_title" if "document_index" in fields else "title"
    url = {"url": citation.url or ""} if "encrypted_index" in fields else {}
    return fields | url | {title: citation.title, "cited_text": citation.cited_text or ""}


def _whole(block: Json, pieces: list[str]) -> Json:
    written = "".join(pieces)
    if block["type"] == "tool_use" and written:
        msgspec.json.decode(written, type=dict[str, msgspec.Raw])
        return block | {"input": msgspec.Raw(written)}  # Parsing would round long decimals.
    return block | {block["type"]: written} if written else block


def _counts(usage: Usage | None) -> Json | None:
    if usage is None:
        return None
    return {
        "input_tokens": usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
    }
