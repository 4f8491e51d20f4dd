"""Write an answer of OpenAI's Responses protocol. Each message and thought has one part."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from llmbay import Citation, FinishReason, TokenLogprob, Usage

from ._writer import AnswerWriter, Json, openai_annotation, openai_counts, openai_logprob

_CUT = {"length": "max_output_tokens", "content_filter": "content_filter"}


class _Part(NamedTuple):
    """How one kind of text is spelt."""

    item: str
    holder: str
    type: str
    field: str
    event: str


_PARTS = {
    "output_text": _Part("message", "content", "output_text", "text", "content_part"),
    "refusal": _Part("message", "content", "refusal", "refusal", "content_part"),
    "reasoning_text": _Part("reasoning", "content", "reasoning_text", "text", "content_part"),
    "reasoning_summary_text": _Part(
        "reasoning", "summary", "summary_text", "text", "reasoning_summary_part"
    ),
}
_SAID = ("output_text", "refusal")
_ARGUMENTS = "function_call_arguments"


class ResponsesWriter(AnswerWriter):
    def __init__(self, model: str, serial: str) -> None:
        super().__init__(model, serial)
        self._response: Json = {"id": f"resp_{serial}", "object": "response", "model": model}
        self._response |= {"created_at": int(time.time()), "status": "in_progress", "output": []}
        self._response |= {"error": None, "incomplete_details": None, "usage": None}
        self._response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        self._done: list[Json] = []
        self._item: Json | None = None
        self._kind: str | None = None
        """What is being written into the open item, as its events name it."""
        self._pieces: list[str] = []
        self._notes: dict[str, list[Json]] = defaultdict(list)
        """The annotations and log probabilities of the open part."""
        self._length = self._length_before_part = 0
        """Of the answer's text."""
        self._sequence = 0
        self._has_refused = False

    def start(self, usage: Usage | None = None) -> None:
        self._event("created", response=self._response)
        self._event("in_progress", response=self._response)

    def resume(self, sent: Iterable[Json]) -> None:
        for event in sent:
            self._sequence = (event.get("sequence_number") or self._sequence) + 1
            kind, _, step = event.get("type", "").removeprefix("response.").rpartition(".")
            if step == "created":
                self._response |= event["response"]
            elif kind == "output_item":
                self._item = event["item"] if step == "added" else None
                self._done += [event["item"]] if step == "done" else []
                self._kind, self._pieces = None, []
            elif kind in _PARTS and step == "delta":
                self._kind = kind
                self._pieces.append(event["delta"])
                self._length += len(event["delta"]) if kind in _SAID else 0
            elif kind.endswith("_part") and step == "done" and self._item:
                holder = "content" if kind == "content_part" else "summary"
                self._item[holder] = [*(self._item.get(holder) or ()), event["part"]]
                self.citations_sent += len(event["part"].get("annotations") or ())
                self._length_before_part = self._length
                self._kind, self._pieces = None, []

    def text(self, text: str, is_refusal: bool = False) -> None:
        self._has_refused |= is_refusal
        self._write("refusal" if is_refusal else "output_text", text)
        self._length += len(text)

    def cite(self, citation: Citation, passage: range) -> None:
        self._open("output_text")
        earlier = self._notes["annotations"]
        note = openai_annotation(citation, passage, self._length_before_part)
        place = self._place() | {"annotation_index": len(earlier)}
        self._event("output_text.annotation.added", **place, annotation=note)
        earlier.append(note)

    def logprobs(self, tokens: Sequence[TokenLogprob]) -> None:
        self._open("output_text")
        self._notes["logprobs"] = list(map(openai_logprob, tokens))

    def reasoning(self, text: str) -> None:
        is_raw = self._kind == "reasoning_text"
        self._write("reasoning_text" if is_raw else "reasoning_summary_text", text)

    def sign(self, signature: str) -> None:
        if not (self._item and self._item["type"] == "reasoning"):
            self._begin(self._blank("reasoning"))
        self._close(signature=signature)

    def call(self, call_id: str, name: str) -> None:
        item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name}
        self._begin(item | {"arguments": "", "status": "in_progress"})
        self._kind = _ARGUMENTS

    def arguments(self, fragment: str) -> None:
        self._pieces.append(fragment)
        self._event(f"{_ARGUMENTS}.delta", **self._place(), delta=fragment)

    def own_block(self, fields: Json) -> None:
        self._begin(fields)
        self._close()

    def end(self, reason: FinishReason, usage: Usage | None) -> None:
        if reason == "refusal" and not self._has_refused:
            reason = "content_filter"  # Only this keeps text that broke off from looking whole.
        cut = _CUT.get(reason)
        status = "incomplete" if cut else "completed"
        self._close(status)
        self._response = self._response | {
            "status": status,
            "incomplete_details": cut and {"reason": cut},
            "output": self._done,
            "usage": usage and openai_counts(usage, "input", "output"),
        }
        self._event(status, response=self._response)

    def body(self) -> Json:
        return self._response

    def _blank(self, kind: str) -> Json:
        earlier = sum(item["type"] == kind for item in (*self._done, self._item) if item)
        serial = f"{self.serial}_{earlier}" if earlier else self.serial
        if kind == "reasoning":
            return {"type": kind, "id": f"rs_{serial}", "summary": []}
        message = {"type": kind, "id": f"msg_{serial}", "role": "assistant"}
        return message | {"status": "in_progress", "content": []}

    def _begin(self, item: Json) -> None:
        self._close()
        self._item = item
        self._event("output_item.added", output_index=len(self._done), item=item)

    def _open(self, kind: str) -> None:
        if self._kind != kind:
            part = _PARTS[kind]
            self._begin(self._blank(part.item))
            self._kind = kind
            self._event(f"{part.event}.added", **self._place(), part=_filled(part, ""))

    def _write(self, kind: str, text: str) -> None:
        self._open(kind)
        self._pieces.append(text)
        self._event(f"{kind}.delta", **self._place(), delta=text)

    def _close(self, status: str = "completed", signature: str = "") -> None:
        if self._item is None:
            return
        item, written = dict(self._item), "".join(self._pieces)
        if self._kind == _ARGUMENTS:
            item |= {"arguments": written, "status": status}
            if status == "completed":
                named = {"name": item["name"], "arguments": written}
                self._event(f"{_ARGUMENTS}.done", **self._place(), **named)
        elif self._kind:
            part = _PARTS[self._kind]
            filled = _filled(part, written) | self._notes
            item[part.holder] = [*(item.get(part.holder) or ()), filled]
            said = {name: filled[name] for name in (part.field, "logprobs") if name in filled}
            self._event(f"{self._kind}.done", **self._place() | said)
            self._event(f"{part.event}.done", **self._place(), part=filled)
        if item["type"] == "message":
            item["status"] = status
        elif item["type"] == "reasoning" and (signature := signature or self.default_signature):
            item["encrypted_content"] = signature
        self._event("output_item.done", output_index=len(self._done), item=item)
        self._done.append(item)
        self._item, self._kind, self._pieces = None, None, []
        self._notes.clear()
        self._length_before_part = self._length

    def _place(self) -> Json:
        assert self._item
        place = {"item_id": self._item.get("id"), "output_index": len(self._done)}
        if part := _PARTS.get(self._kind or ""):
            place[f"{part.holder}_index"] = len(self._item.get(part.holder) or ())
        return place | {"logprobs": []} if self._kind == "output_text" else place

    def _event(self, kind: str, **fields: Any) -> None:
        event = {"type": f"response.{kind}", "sequence_number": self._sequence}
        self.events.append(event | fields)
        self._sequence += 1


def _filled(part: _Part, text: str) -> Json:
    notes: Json = {"annotations": []} if part.type == "output_text" else {}
    return {"type": part.type, part.field: text} | notes
