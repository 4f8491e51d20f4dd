"""Read Gemini's counts, sources and log probabilities. What is malformed is left out."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from msgspec.structs import replace

from llmbay import Citation, TokenLogprob, Usage
from llmbay_llm_http import NOT_THE_PROTOCOL, citations_from, logprobs_from, usage_from


def usage_in(counts: Any) -> Usage | None:
    match counts:
        case {"trafficType": str(tier)} | {"serviceTier": str(tier)}:
            return usage_from(counts, _usage, tier.lower().removeprefix("on_demand_"))
    return usage_from(counts, _usage)


def _usage(counts: dict[str, Any]) -> Usage:
    """What server-side tools read is counted beside the prompt, and thoughts beside the answer."""
    thoughts = counts.get("thoughtsTokenCount", 0)
    return Usage(
        counts["promptTokenCount"] + counts.get("toolUsePromptTokenCount", 0),
        counts.get("candidatesTokenCount", 0) + thoughts,
        counts.get("cachedContentTokenCount", 0),
        reasoning_tokens=thoughts,
    )


def with_searches(
    usage: Usage | None, candidates: Sequence[dict[str, Any]], model: object
) -> Usage | None:
    """Google bills each query, but before Gemini 3 only each prompt that led to any."""
    queries = {*map(str, _listed(candidates, "groundingMetadata", "webSearchQueries"))} - {""}
    if usage is None or not queries:
        return usage
    once = str(model).startswith(("gemini-1.", "gemini-2."))
    return replace(usage, web_searches=1 if once else len(queries))


def citations_in(candidates: Sequence[dict[str, Any]]) -> tuple[Citation, ...]:
    """One for each source of each grounded passage, and one for each source that was recited."""
    # In a stream, an index counts the sources of all events so far.
    chunks = dict(enumerate(_listed(candidates, "groundingMetadata", "groundingChunks")))
    sources = []
    for support in _listed(candidates, "groundingMetadata", "groundingSupports"):
        try:
            for index in support["groundingChunkIndices"]:
                kind, source = next(iter(chunks[index].items()))
                renamed = {"cited_text" if k == "text" else k: v for k, v in source.items()}
                sources.append({"type": kind, "segment": support.get("segment"), **renamed})
        except (*NOT_THE_PROTOCOL, StopIteration):
            continue
    for name in ("citationSources", "citations"):  # the Gemini API's name, and Vertex's
        sources += _listed(candidates, "citationMetadata", name)
    return citations_from(sources)


def logprobs_in(candidates: Sequence[dict[str, Any]]) -> tuple[TokenLogprob, ...] | None:
    chosen = _listed(candidates, "logprobsResult", "chosenCandidates")
    others = _listed(candidates, "logprobsResult", "topCandidates")
    pairs: Iterable[Any] = zip_longest(chosen, others[: len(chosen)], fillvalue={})
    try:
        entries = [
            _entry(token) | {"top_logprobs": [*map(_entry, top.get("candidates", ()))]}
            for token, top in pairs
        ]
    except NOT_THE_PROTOCOL:
        return None
    return tuple(logprobs_from(entries)) or None


def _entry(token: dict[str, Any]) -> dict[str, Any]:
    """Google leaves out a field that is empty or zero."""
    return {"token": token.get("token", ""), "logprob": token.get("logProbability", 0.0)}


def _listed(candidates: Sequence[dict[str, Any]], field: str, name: str) -> list[Any]:
    holders = [found for each in candidates if isinstance(found := each.get(field), dict)]
    return [item for each in holders if isinstance(each.get(name), list) for item in each[name]]
