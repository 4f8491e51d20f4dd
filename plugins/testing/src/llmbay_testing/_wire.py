"""An `Answer` as each protocol sends it: in server-sent events, or in one body."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from llmbay import Usage

from ._gemini import gemini_body, gemini_events
from ._script import Answer

Frames = Iterator[tuple[bytes, bool]]
"""Each event, and whether it is one of the answer's deltas."""


def _frame(payload: dict[str, Any], is_delta: bool = False) -> tuple[bytes, bool]:
    name = f"event: {payload['type']}\n" if "type" in payload else ""
    data = json.dumps(payload, ensure_ascii=False)
    return f"{name}data: {data}\n\n".encode(errors="backslashreplace"), is_delta


def chat(answer: Answer, model: str, number: int) -> Frames:
    head = {"id": f"chatcmpl-{number}", "object": "chat.completion.chunk", "model": model}

    def chunk(finish: str | None = None, **delta: Any) -> dict[str, Any]:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield _frame(chunk(role="assistant", content=""))
    yield from (_frame(chunk(reasoning_content=text), True) for text in answer.reasoning)
    field = "refusal" if answer.finish == "refusal" else "content"
    yield from (_frame(chunk(None, **{field: text}), True) for text in answer.texts)
    for index, call in enumerate(answer.numbered_calls(number)):
        opening = {"index": index, "id": call.id, "type": "function"}
        yield _frame(chunk(tool_calls=[opening | {"function": {"name": call.name}}]))
        for part in call.fragments():
            yield _frame(
                chunk(tool_calls=[{"index": index, "function": {"arguments": part}}]), True
            )
    yield _frame(chunk(_chat_reason(answer)))
    if answer.usage:
        yield _frame(head | {"choices": [], "usage": _counts(answer.usage, "prompt", "completion")})
    yield b"data: [DONE]\n\n", False


def chat_body(answer: Answer, model: str, number: int) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": None}
    if answer.reasoning:
        message["reasoning_content"] = "".join(answer.reasoning)
    if answer.texts:
        message["refusal" if answer.finish == "refusal" else "content"] = "".join(answer.texts)
    for call in answer.numbered_calls(number):
        function = {"name": call.name, "arguments": "".join(call.fragments())}
        entry = {"id": call.id, "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(entry)
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": _chat_reason(answer)}],
        "usage": answer.usage and _counts(answer.usage, "prompt", "completion"),
    }


def _chat_reason(answer: Answer) -> str:
    clean = "tool_calls" if answer.calls else "stop"
    return clean if answer.finish in ("stop", "refusal") else answer.finish


def _counts(usage: Usage, given: str, made: str) -> dict[str, Any]:
    return {
        f"{given}_tokens": usage.input_tokens,
        f"{made}_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        f"{given}_tokens_details": {"cached_tokens": usage.cached_tokens},
        f"{made}_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def responses(answer: Answer, model: str, number: int) -> Frames:
    items: list[tuple[dict[str, Any], str, list[str]]] = []
    item: dict[str, Any]
    if answer.reasoning:
        summary = [{"type": "summary_text", "text": "".join(answer.reasoning)}]
        item = {"type": "reasoning", "id": f"rs_{number}", "summary": summary}
        item["encrypted_content"] = f"encrypted-{number}"
        items.append((item, "reasoning_summary_text", [*answer.reasoning]))
    if answer.texts:
        kind, field = ("refusal",) * 2 if answer.finish == "refusal" else ("output_text", "text")
        content = [{"type": kind, field: "".join(answer.texts), "annotations": []}]
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content}
        items.append((item, kind, [*answer.texts]))
    for call in answer.numbered_calls(number):
        item = {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id}
        item |= {"name": call.name, "arguments": "".join(call.fragments())}
        items.append((item, "function_call_arguments", call.fragments()))

    response: dict[str, Any] = {"id": f"resp_{number}", "model": model, "output": []}
    yield _frame({"type": "response.created", "response": response})
    for index, (item, kind, parts) in enumerate(items):
        place = {"output_index": index, "item_id": item["id"]}
        empty = {k: type(v)() for k, v in item.items() if k in ("summary", "content", "arguments")}
        yield _frame({"type": "response.output_item.added", "item": item | empty} | place)
        for content_part in item.get("content", ()):
            place["content_index"] = 0
            blank = content_part | {"refusal" if kind == "refusal" else "text": ""}
            yield _frame({"type": "response.content_part.added", "part": blank} | place)
        for part in parts:
            yield _frame({"type": f"response.{kind}.delta", "delta": part} | place, True)
        yield _frame({"type": "response.output_item.done", "item": item} | place)
    cut = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(answer.finish)
    status = "incomplete" if cut else "completed"
    response |= {"status": status, "incomplete_details": cut and {"reason": cut}}
    response["output"] = [item for item, _, _ in items]
    response["usage"] = answer.usage and _counts(answer.usage, "input", "output")
    yield _frame({"type": f"response.{status}", "response": response})


def responses_body(answer: Answer, model: str, number: int) -> dict[str, Any]:
    *_, ending = _payloads(responses(answer, model, number))
    return {"object": "response", **ending["response"]}


def _payloads(frames: Frames) -> list[dict[str, Any]]:
    return [json.loads(frame.partition(b"data: ")[2]) for frame, _ in frames]


def messages(answer: Answer, model: str, number: int) -> Frames:
    blocks: list[tuple[dict[str, Any], str, str, list[str]]] = []
    if answer.reasoning:
        start = {"type": "thinking", "thinking": "", "signature": ""}
        blocks.append((start, "thinking_delta", "thinking", [*answer.reasoning]))
    if answer.texts:
        blocks.append(({"type": "text", "text": ""}, "text_delta", "text", [*answer.texts]))
    for call in answer.numbered_calls(number):
        use: dict[str, Any] = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        blocks.append((use, "input_json_delta", "partial_json", call.fragments()))

    usage = answer.usage and {
        "input_tokens": answer.usage.input_tokens - answer.usage.cached_tokens,
        "cache_read_input_tokens": answer.usage.cached_tokens,
        "output_tokens": answer.usage.output_tokens,
    }
    message = {"id": f"msg_{number}", "role": "assistant", "model": model, "content": []}
    yield _frame({"type": "message_start", "message": {**message, "usage": usage}})
    for index, (start, kind, field, parts) in enumerate(blocks):
        delta = {"type": "content_block_delta", "index": index}
        yield _frame({"type": "content_block_start", "index": index, "content_block": start})
        yield from (_frame(delta | {"delta": {"type": kind, field: part}}, True) for part in parts)
        if field == "thinking":
            signature = {"type": "signature_delta", "signature": f"signed-{number}"}
            yield _frame(delta | {"delta": signature})
        yield _frame({"type": "content_block_stop", "index": index})
    reasons = {"length": "max_tokens", "refusal": "refusal", "content_filter": "refusal"}
    reason = reasons.get(answer.finish, "tool_use" if answer.calls else "end_turn")
    yield _frame({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage})
    yield _frame({"type": "message_stop"})


def messages_body(answer: Answer, model: str, number: int) -> dict[str, Any] | None:
    """None if a call's arguments are not a JSON object, which only a stream can carry."""
    content: list[dict[str, Any]] = []
    if answer.reasoning:
        thought = "".join(answer.reasoning)
        content.append({"type": "thinking", "thinking": thought, "signature": f"signed-{number}"})
    if answer.texts:
        content.append({"type": "text", "text": "".join(answer.texts)})
    for call in answer.numbered_calls(number):
        try:
            arguments = {**json.loads("".join(call.fragments()) or "{}")}
        except (ValueError, TypeError, RecursionError):
            return None
        content.append({"type": "tool_use", "id": call.id, "name": call.name, "input": arguments})
    start, *_, ending, _ = _payloads(messages(answer, model, number))
    return {"type": "message", **start["message"], "content": content, **ending["delta"]}


def gemini(answer: Answer, model: str, number: int) -> Frames:
    *deltas, ending = gemini_events(answer, model, number)
    yield from (_frame(delta, True) for delta in deltas)
    yield _frame(ending)


STREAMS = {"completions": chat, "responses": responses, "messages": messages, "gemini": gemini}
BODIES = {
    "completions": chat_body,
    "responses": responses_body,
    "messages": messages_body,
    "gemini": gemini_body,
}
