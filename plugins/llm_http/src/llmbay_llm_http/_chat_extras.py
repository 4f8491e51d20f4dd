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
        details, before = self.details, len(self.details)
        fields = _json_fields(payload)
        parts: list[tuple[dict[str, Any], frozenset[str]]] = []
        for choice in fields.get("choices") or ():
            message = choice.get("delta") or choice.get("message") or {}
            parts += (message, _OF_A_MESSAGE), (choice, _OF_A_CHOICE)
        for part, known in (*parts, (fields, _OF_THE_ANSWER)):
            for name, value in part.items():
                # Azure sends chunks whose id is blank, which must not replace the real one.
                if name not in known and value is not None and (value or not details.get(name)):
                    details[name] = value
        return len(payload) if len(self.details) > before else 0

    def take_citations(self) -> tuple[Citation, ...]:
        """All of them, once. Perplexity lists its sources beside the choices."""
        if self._citations_taken:
            return ()
        self._citations_taken = True
        listed = self.details.get("search_results") or self.details.get("citations")
        return tuple(self._citations) or citations_from(listed)


def _json_fields(payload: bytes) -> dict[str, Any]:
    try:
        return _FIELDS.decode(payload)
    except ValueError:  # It holds half of a surrogate pair, which could not be saved.
        return other_fields(parse(payload, _FIELDS), ())
