"""Write an answer of Chat Completions. A signature goes where OpenRouter has it."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from llmbay import Citation, FinishReason, TokenLogprob, Usage

from ._writer import AnswerWriter, Json, openai_annotation, openai_counts, openai_logprob


class ChatWriter(AnswerWriter):
    closing_line = b"data: [DONE]\n\n"

    def __init__(self, model: str, serial: str) -> None:
        super().__init__(model, serial)
        self._head: Json = {
            "id": f"chatcmpl-{serial}",
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": model,
        }
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._details: list[Json] = []
        self._annotations: list[Json] = []
        self._logprobs: Json | None = None
        self._logprobs_sent = 0
        self._calls: list[tuple[str, str, list[str]]] = []
        self._reason: str | None = None
        self._usage: Json | None = None
        self._has_refused = False

    def start(self, usage: Usage | None = None) -> None:
        self._chunk(role="assistant", content="")

    def resume(self, sent: Iterable[Json]) -> None:
        for chunk in sent:
            self._head |= {name: chunk[name] for name in self._head if chunk.get(name)}
            for choice in chunk.get("choices") or ():
                self.citations_sent += len((choice.get("delta") or {}).get("annotations") or ())
                self._logprobs_sent += len((choice.get("logprobs") or {}).get("content") or ())

    def text(self, text: str, is_refusal: bool = False) -> None:
        self._has_refused |= is_refusal
        self._write("refusal" if is_refusal else "content", text)

    def cite(self, citation: Citation, passage: range) -> None:
        fields = openai_annotation(citation, passage)
        kind = fields.pop("type")
        self._annotations.append({"type": kind, kind: fields})

    def logprobs(self, tokens: Sequence[TokenLogprob]) -> None:
        if entries := list(map(openai_logprob, tokens[self._logprobs_sent :])):
            field = "refusal" if self._has_refused else "content"
            self._logprobs = {"content": None, "refusal": None} | {field: entries}
            self._chunk()
            self.events[-1]["choices"][0]["logprobs"] = self._logprobs

    def reasoning(self, text: str) -> None:
        self._write("reasoning_content", text)

    def sign(self, signature: str) -> None:
        detail = {"type": "reasoning.encrypted", "data": signature, "index": len(self._details)}
        self._details.append(detail)
        self._chunk(reasoning_details=[detail])

    def call(self, call_id: str, name: str) -> None:
        opening = {"index": len(self._calls), "id": call_id, "type": "function"}
        self._calls.append((call_id, name, []))
        self._chunk(tool_calls=[opening | {"function": {"name": name, "arguments": ""}}])

    def arguments(self, fragment: str) -> None:
        self._calls[-1][2].append(fragment)
        index = len(self._calls) - 1
        self._chunk(tool_calls=[{"index": index, "function": {"arguments": fragment}}])

    def own_block(self, fields: Json) -> None:
        """This protocol has none."""

    def end(self, reason: FinishReason, usage: Usage | None) -> None:
        if self._annotations:  # OpenAI's SDK cannot add to this list from a later chunk.
            self._chunk(annotations=self._annotations)
        if reason == "refusal" and not self._has_refused:
            reason = "content_filter"  # Only this keeps text that broke off from looking whole.
        clean = "tool_calls" if self._calls else "stop"
        self._reason = reason if reason in ("length", "content_filter") else clean
        self._chunk()
        if usage:
            self._usage = openai_counts(usage, "prompt", "completion")
            self.events.append(self._head | {"choices": [], "usage": self._usage})

    def body(self) -> Json:
        message: Json = {"role": "assistant", "content": None}
        message |= {field: "".join(pieces) for field, pieces in self._texts.items()}
        if self._details:
            message["reasoning_details"] = self._details
        if self._annotations:
            message["annotations"] = self._annotations
        for call_id, name, fragments in self._calls:
            function = {"name": name, "arguments": "".join(fragments)}
            entry = {"id": call_id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(entry)
        choice = {"index": 0, "message": message, "finish_reason": self._reason}
        if self._logprobs:
            choice["logprobs"] = self._logprobs
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": self._usage}

    def _write(self, field: str, text: str) -> None:
        self._texts[field].append(text)
        self._chunk(**{field: text})

    def _chunk(self, **delta: Any) -> None:
        choice = {"index": 0, "delta": delta, "finish_reason": self._reason}
        self.events.append(self._head | {"choices": [choice]})
