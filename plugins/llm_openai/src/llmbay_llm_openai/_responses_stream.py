"""Read a Responses answer. Each finished item is held against the deltas that led to it."""

import io
from collections import Counter
from typing import Any

import msgspec

from llmbay import (
    BlockEnd,
    Citation,
    Finish,
    FinishReason,
    LLMError,
    ProviderState,
    ReasoningDelta,
    TextDelta,
    TokenLogprob,
    ToolCallDelta,
    Usage,
    valid_unicode,
)
from llmbay_llm_http import (
    Decoder,
    VendorError,
    cited_in,
    logprobs_from,
    other_fields,
    parse,
    provider_state,
    usage_from,
)

from ._responses_items import Item, Items, id_in
from ._vendor_items import VendorItems

PROTOCOL = "responses"
_ITEM_BY_DELTA = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.function_call_arguments.delta": "function_call",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
}
_ANSWERS = ("message", "function_call")
# What the reply has under names of its own, and the bulky echoes of the request.
_NOT_DETAILS = frozenset(
    ("output", "output_text", "model", "object", "instructions", "tools", "text")
)
_LOST = "Part of the answer was lost or repeated on the way."
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    sequence_number: int | None = None
    output_index: int | None = None
    item_id: str | None = None
    delta: Any = None
    arguments: Any = None
    text: Any = None
    content_index: Any = None
    item: dict[str, Any] | None = None
    error: Any = None
    output: Any = None


class _Response(msgspec.Struct):
    status: str | None = None
    model: str | None = None
    output: list[dict[str, Any]] | None = None
    usage: dict[str, Any] | None = None
    service_tier: Any = None
    error: Any = None
    incomplete_details: dict[str, Any] | None = None


class _Ending(msgspec.Struct):
    response: dict[str, Any]


_EVENTS = msgspec.json.Decoder(_Event)
_ENDING = msgspec.json.Decoder(_Ending)
_FIELDS = msgspec.json.Decoder(dict[str, Any])


class ResponsesDecoder(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._items = Items()
        self._sequence = 0
        self._refused = self._item_was_cut = False
        self._logprobs: list[TokenLogprob] = []
        self._commentary: tuple[str, BlockEnd] | None = None
        self._vendor_items = VendorItems()
        self._finish: Finish | None = None

    def feed(self, payload: bytes) -> bool:
        if len(payload) < 16 and payload.strip() == b"[DONE]":  # added by some gateways
            return False
        event = parse(payload, _EVENTS)
        if event.type == "response.created" and self._items.in_order:
            raise LLMError("The server began the answer a second time.", code="truncated")
        if event.sequence_number:
            if event.sequence_number <= self._sequence and event.type not in (*_ENDINGS, "error"):
                return False
            self._sequence = event.sequence_number
        if kind := _ITEM_BY_DELTA.get(event.type):
            self._emit(self._item(kind, event.output_index, event.item_id), event.delta)
            self._refused |= event.type == "response.refusal.delta"
        elif event.type == "response.function_call_arguments.done":
            item = self._item("function_call", event.output_index, event.item_id)
            if not item.done:
                self._complete(item, event.arguments or "")
                item.has_arguments = True
        elif event.type == "response.output_text.done" and event.content_index == 0:
            item = self._item("message", event.output_index, event.item_id)
            if not item.done:
                self._complete(item, event.text or "")
        elif event.type == "response.output_item.added" and event.item:
            self._open(event.item, event.output_index)
        elif event.type == "response.output_item.done" and event.item:
            self._close(event.item, event.output_index)
        elif event.type in _ENDINGS:
            self._end(parse(payload, _ENDING).response, event.type.removeprefix("response."))
        elif event.output is not None and not event.type:  # a whole body, sent as one event
            self.feed_body(payload)
        elif event.type == "error" or (event.error and not event.type):
            raise VendorError(payload)
        elif event.type == "response.reasoning_summary_part.added":
            item = self._item("reasoning", event.output_index, event.item_id)
            self._emit(item, "\n\n" if item.streamed.tell() else "")
        return event.type.startswith("response.") and event.type != "response.in_progress"

    def feed_body(self, body: bytes) -> None:
        fields = parse(body, _FIELDS)
        if fields.get("output") is None:
            self.feed(body)  # an error, or the stream's last event
        else:
            # Some servers give no status, but only one that ran to its end has counted the tokens.
            implied = "completed" if fields.get("usage") else "unfinished"
            self._end(fields, fields.get("status") or implied)

    def _item(self, kind: str, index: int | None, item_id: str | None) -> Item:
        return self._items.find(kind, index, item_id) or self._new(kind, index, item_id)

    def _new(self, kind: str, index: int | None, item_id: str | None) -> Item:
        self._place_commentary(before_call=kind == "function_call")
        self.keep(1024)
        return self._items.add(kind, index, item_id)

    def _described(self, fields: dict[str, Any], index: int | None, opening: bool) -> Item:
        known = self._items.find_described(fields, index, opening)
        item = known or self._new(fields["type"], index, id_in(fields))
        item.call_id = fields.get("call_id") or item.call_id
        if fields.get("phase") == "commentary" and not item.streamed.tell():
            item.is_commentary = True
        return item

    def _emit(self, item: Item, text: str) -> None:
        if not text:
            return
        item.streamed.write(text)
        if item.is_commentary:
            self.keep(len(text))
        elif item.kind == "message":
            self.events.append(TextDelta(text))
        elif item.kind == "reasoning":
            self.events.append(ReasoningDelta(text))
        else:
            self.events.append(ToolCallDelta(item.number, text))

    def _open(self, fields: dict[str, Any], index: int | None) -> None:
        item = self._described(fields, index, opening=True)
        if item.kind == "function_call":
            self.events.append(
                ToolCallDelta(item.number, "", fields.get("call_id"), fields.get("name"))
            )

    def _close(self, fields: dict[str, Any], index: int | None) -> None:
        item = self._described(fields, index, opening=False)
        if item.done:
            return
        item.done = True
        parts = fields.get("content") or []
        if item.kind == "message":
            self._close_message(item, parts, _state(fields, "id", "phase"))
        elif item.kind == "function_call":
            rest = self._unstreamed(item, fields.get("arguments") or "")
            named = fields.get("call_id"), fields.get("name")
            self.events.append(ToolCallDelta(item.number, rest, *named, _state(fields, "id")))
        elif item.kind == "reasoning":
            if not item.streamed.tell():
                texts = [part.get("text", "") for part in fields.get("summary") or parts]
                self._emit(item, "\n\n".join(texts))
            # With neither, the item would refer to something that the server has not stored.
            replayable = fields.get("encrypted_content") or parts
            kept = ("type", "id", "summary", "content", "encrypted_content") if replayable else ()
            self.events.append(BlockEnd("reasoning", _state({"summary": []} | fields, *kept)))
        else:
            self._vendor_items.note(fields)
            self.events.append(BlockEnd("opaque", provider_state(PROTOCOL, fields)))
        if item.kind in _ANSWERS:
            self._item_was_cut |= fields.get("status") == "incomplete"
        item.streamed = io.StringIO()

    def _close_message(
        self, item: Item, parts: list[dict[str, Any]], state: ProviderState | None
    ) -> None:
        self._refused |= any(part.get("type") == "refusal" for part in parts)
        self._complete(item, "".join(p.get("text") or p.get("refusal") or "" for p in parts))
        citations = tuple([each for part in parts for each in cited_in(part.get("annotations"))])
        if item.is_commentary:
            self._hold_commentary(item, state, citations)
            return
        self.events.append(BlockEnd("text", state, citations))
        for part in parts:
            self._logprobs += logprobs_from(part.get("logprobs"))

    def _hold_commentary(
        self, item: Item, state: ProviderState | None, citations: tuple[Citation, ...]
    ) -> None:
        self._place_commentary(before_call=False)
        self._commentary = item.streamed.getvalue(), BlockEnd("text", state, citations)

    def _place_commentary(self, before_call: bool) -> None:
        """Commentary is never part of a final answer, so it counts as reasoning.

        Only the words that lead up to a tool call are text, as they are on every other protocol.
        """
        if self._commentary:
            (text, end), self._commentary = self._commentary, None
            as_reasoning = ReasoningDelta(text), BlockEnd("reasoning", end.state)
            self.events += (TextDelta(text), end) if before_call else as_reasoning

    def _complete(self, item: Item, whole: str) -> None:
        self._emit(item, self._unstreamed(item, whole))

    @staticmethod
    def _unstreamed(item: Item, whole: str) -> str:
        streamed, whole = valid_unicode(item.streamed.getvalue()), valid_unicode(whole)
        if whole.startswith(streamed):
            return whole[len(streamed) :]
        if whole and whole.strip() != streamed.strip() and not _same_json(whole, streamed):
            raise LLMError(_LOST, code="truncated")
        return ""

    def _end(self, fields: dict[str, Any], status: str) -> None:
        response = msgspec.convert(fields, _Response)
        status = response.status if response.status in ("incomplete", "failed") else status
        if response.error or status not in ("completed", "complete", "incomplete"):
            raise VendorError(response.error or {"message": f"the response is {status}"})
        self._close_the_rest(response.output or [])
        for item in self._items.in_order:
            if item.is_commentary and not item.done:
                self._hold_commentary(item, None, ())
        self._place_commentary(before_call=False)
        raw = str((response.incomplete_details or {}).get("reason") or status)
        reason: FinishReason = "refusal" if self._refused else "stop"
        if status == "incomplete" or self._item_was_cut:
            reason = "content_filter" if raw == "content_filter" else "length"
        elif any(item.awaits_arguments for item in self._items.in_order):
            raise LLMError("The server began a tool call and never finished it.", code="truncated")
        elif reason == "stop" and self._vendor_items.waiting:
            reason = "tool_calls"
        self._finish = Finish(
            reason,
            self._vendor_items.added_to(usage_from(response.usage, _usage, response.service_tier)),
            raw,
            response.model,
            logprobs=tuple(self._logprobs) or None,
            details=other_fields(fields, _NOT_DETAILS),
            may_be_empty=self._vendor_items.are_the_answer,
        )
        self.ended = True

    def _close_the_rest(self, output: list[dict[str, Any]]) -> None:
        """Close the items that had no `done` event. Of each kind, the n-th is the n-th seen."""
        seen: dict[str, list[Item]] = {}
        for item in reversed(self._items.in_order):
            seen.setdefault(item.kind, []).append(item)
        listed = Counter(fields["type"] for fields in output)
        some_unseen = {kind for kind in _ANSWERS if listed[kind] > len(seen.get(kind, ()))}
        for position, fields in enumerate(output, 1):
            if earlier := seen.get(fields["type"]):
                item = self._items.by_key[-position] = earlier.pop()
                is_it = item.index == position - 1 or item.id == fields.get("id")
                if item.kind in some_unseen and not is_it:
                    raise LLMError(_LOST, code="truncated")
            self._close(fields, -position)

    def finish(self) -> Finish | None:
        return self._finish


def _same_json(one: str, other: str) -> bool:
    try:
        return bool(msgspec.json.decode(one) == msgspec.json.decode(other))
    except msgspec.DecodeError:
        return False


def _state(fields: dict[str, Any], *names: str) -> ProviderState | None:
    kept = {name: fields[name] for name in names if fields.get(name) is not None}
    return provider_state(PROTOCOL, kept) if kept else None


def _usage(counts: dict[str, Any]) -> Usage:
    inputs = counts.get("input_tokens_details") or {}
    return Usage(
        counts["input_tokens"],
        counts["output_tokens"],
        inputs.get("cached_tokens") or 0,
        inputs.get("cache_write_tokens") or 0,
        (counts.get("output_tokens_details") or {}).get("reasoning_tokens") or 0,
    )
