"""An `Answer` as Gemini sends it. One body has the same form as one event of a stream."""

import json
from typing import Any

from ._script import Answer

_REASONS = {"length": "MAX_TOKENS", "content_filter": "SAFETY", "refusal": "PROHIBITED_CONTENT"}


def gemini_events(answer: Answer, model: str, number: int) -> list[dict[str, Any]]:
    """An event for each delta, and then the ending. A call comes whole, as one delta."""
    parts, ending = _parts(answer, number)
    deltas = [_response(model, number, [part]) for part in parts if part.get("text") != ""]
    closing = [part for part in parts if part.get("text") == ""]
    return [*deltas, _response(model, number, closing, finishReason=ending) | _usage(answer)]


def gemini_body(answer: Answer, model: str, number: int) -> dict[str, Any]:
    parts, ending = _parts(answer, number)
    merged: list[dict[str, Any]] = []
    for part in parts:
        last = merged[-1] if merged else {}
        if "text" in last and "text" in part and last.get("thought") == part.get("thought"):
            last |= part | {"text": last["text"] + part["text"]}
        else:
            merged.append(part)
    return _response(model, number, merged, finishReason=ending) | _usage(answer)


def _parts(answer: Answer, number: int) -> tuple[list[dict[str, Any]], str]:
    """The parts and the finish reason. Thoughts are signed on the first call, or at the end."""
    parts: list[dict[str, Any]] = [{"text": text, "thought": True} for text in answer.reasoning]
    parts += [{"text": text} for text in answer.texts]
    signed = {"thoughtSignature": f"signed{number:06}"} if answer.reasoning else {}
    calls: list[dict[str, Any]] = []
    for call in answer.numbered_calls(number):
        try:
            arguments = {**json.loads("".join(call.fragments()) or "{}")}
        except ValueError, TypeError, RecursionError:
            return parts, _REASONS.get(answer.finish, "MALFORMED_FUNCTION_CALL")
        calls.append({"functionCall": {"id": call.id, "name": call.name, "args": arguments}})
    first, *rest = calls or [{"text": ""}]
    return [*parts, {**first, **signed}, *rest], _REASONS.get(answer.finish, "STOP")


def _response(model: str, number: int, parts: list[Any], **ending: str) -> dict[str, Any]:
    candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **ending}
    return {"candidates": [candidate], "modelVersion": model, "responseId": f"resp_{number}"}


def _usage(answer: Answer) -> dict[str, Any]:
    if not (usage := answer.usage):
        return {}
    counts = {
        "promptTokenCount": usage.input_tokens,
        "cachedContentTokenCount": usage.cached_tokens,
        "candidatesTokenCount": usage.output_tokens - usage.reasoning_tokens,
        "thoughtsTokenCount": usage.reasoning_tokens,
        "totalTokenCount": usage.input_tokens + usage.output_tokens,
    }
    return {"usageMetadata": counts}
