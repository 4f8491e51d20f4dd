"""Gather what comes with a Chat Completions answer, over all of its chunks."""

from typing import Any

import msgspec

from llmbay import Citation, TokenLogprob

from ._decoder import parse
from ._extras import citations_from, cited_in, logprobs_from, other_fields

_FIELDS = msgspec.json.Decoder(dict[str, Any])
# What the reply has under names of its own, and the padding of a stream.
_OF_THE_ANSWER = frozenset(("choices", "model", "object", "obfuscation"))
_OF_A_CHOICE = frozenset(("delta", "message", "index", "finish_reason", "logprobs"))
_OF_A_MESSAGE = frozenset(
    ("role", "content", "refusal", "tool_calls", "function_call", "annotations", "audio")
) | {"reasoning", "reasoning_content", "reasoning_details"}


class ChatExtras:
    __slots__ = ("_citations", "_citations_taken", "details", "logprobs")

    def __init__(self) -> None:
        self.details: dict[str, Any] = {}
        self.logprobs: list[TokenLogprob] = []
        self._citations: list[Citation] = []
        self._citations_taken = False

    def add(self, annotations: Any, logprobs: Any) -> None:
        self._citations += cited_in(annotations)
        if isinstance(logprobs, dict):
            self.logprobs += logprobs_from(logprobs.get("content") or logprobs.get("refusal"))

    def note_details(self, payload: bytes) -> int:
        """Keep the chunk's other fields, and say by how many bytes at most that has grown."""
        fields, before = parse(payload, _FIELDS), len(self.details)
        found: dict[str, Any] = {}
        for choice in fields.get("choices") or ():
            found |= other_fields(choice.get("delta") or choice.get("message") or {}, _OF_A_MESSAGE)
            found |= other_fields(choice, _OF_A_CHOICE)
        found |= other_fields(fields, _OF_THE_ANSWER)
        # Azure sends chunks whose id is blank, which must not replace the real one.
        self.details |= {k: v for k, v in found.items() if v or not self.details.get(k)}
        return len(payload) if len(self.details) > before else 0

    def take_citations(self) -> tuple[Citation, ...]:
        """All of them, once. Perplexity lists its sources beside the choices."""
        if self._citations_taken:
            return ()
        self._citations_taken = True
        listed = self.details.get("search_results") or self.details.get("citations")
        return tuple(self._citations) or citations_from(listed)
