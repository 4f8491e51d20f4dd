"""Read what comes with an answer: citations, log probabilities and the vendor's other fields.

As with usage, one that is malformed is left out, and does not spoil a whole answer.
"""

import json
from collections.abc import Container, Mapping
from typing import Any

import msgspec

from llmbay import Citation, TokenLogprob, valid_unicode

from ._decoder import NOT_THE_PROTOCOL

_IMPOSSIBLE = -9999.0  # OpenAI's number for minus infinity, which JSON cannot hold
_CITATION_NAMES = {
    "url": ("url", "uri"),
    "title": ("title", "document_title", "filename"),
    "cited_text": ("cited_text", "content", "snippet"),
}


def other_fields(fields: Mapping[str, Any], known: Container[str]) -> dict[str, Any]:
    """The fields that have a value and are not `known`, fit to be saved as JSON."""
    others = {k: v for k, v in fields.items() if v is not None and k not in known}
    try:
        msgspec.json.encode(others)
    except UnicodeEncodeError:
        others = json.loads(valid_unicode(json.dumps(others, ensure_ascii=False)))
    return others


def citations_from(sources: Any) -> tuple[Citation, ...]:
    """Each source is a URL, or an object with any vendor's names for a citation's fields."""
    citations = []
    for source in sources if isinstance(sources, list) else ():
        if isinstance(source, (str, dict)):
            rest = other_fields({"url": source} if isinstance(source, str) else source, ())
            named = {field: _take(rest, names) for field, names in _CITATION_NAMES.items()}
            citations.append(Citation(**named, details=rest))
    return tuple(citations)


def _take(fields: dict[str, Any], names: tuple[str, ...]) -> str | None:
    return next((fields.pop(name) for name in names if isinstance(fields.get(name), str)), None)


def cited_in(annotations: Any) -> tuple[Citation, ...]:
    """The citations among OpenAI's annotations, which Chat nests under the name of their type."""
    sources = []
    for note in annotations if isinstance(annotations, list) else ():
        if isinstance(note, dict) and (kind := str(note.get("type"))).endswith("citation"):
            nested = note.get(kind)
            sources.append({"type": kind, **nested} if isinstance(nested, dict) else note)
    return citations_from(sources)


def logprobs_from(entries: Any) -> list[TokenLogprob]:
    """`entries` are in OpenAI's form: `token`, `logprob` and `top_logprobs`."""
    try:
        return [
            TokenLogprob(
                valid_unicode(entry["token"]),
                _finite(entry["logprob"]),
                tuple(logprobs_from(entry.get("top_logprobs"))),
            )
            for entry in entries or ()
        ]
    except NOT_THE_PROTOCOL:
        return []


def _finite(logprob: float | None) -> float:
    return _IMPOSSIBLE if logprob is None else max(_IMPOSSIBLE, float(logprob))
