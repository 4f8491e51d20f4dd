"""Builders for each protocol's events, to script what a well-behaved server would never send."""

import json

from llmbay_testing import Raw

ANY = ...

# HTTP and server-sent events


def frame(event, named=False):
    """One event as bytes. Bytes and pauses pass through, and a lone surrogate is escaped."""
    if not isinstance(event, dict):
        return event
    name = f"event: {event['type']}\n" if named else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode(
        errors="backslashreplace"
    )


def sse(*events, drop=False):
    writes = [frame(event, named=isinstance(event, dict) and "type" in event) for event in events]
    return Raw(writes, drop=drop)


def rewrite(reply, old, new):
    return sse(*(write.replace(old, new) for write in reply.writes))


def split_after(reply, marker):
    """The same bytes, with a pause after each occurrence of the marker and nowhere else."""
    *pieces, last = b"".join(reply.writes).split(marker)
    return sse(*(write for piece in pieces for write in (piece + marker, 0.005)), last)


def http(status, body, headers=None):
    return Raw(
        [json.dumps(body).encode()], status, {"content-type": "application/json", **(headers or {})}
    )


def html(status, title):
    page = f"<!doctype html>\n<html><head><title>{title}</title></head>\n<body></body></html>\n"
    return Raw([page.encode()], status, {"content-type": "text/html"})


def openai_error(message, type="invalid_request_error", code=None):
    return {"error": {"message": message, "type": type, "param": None, "code": code}}


def anthropic_error(type, message):
    return {"type": "error", "error": {"type": type, "message": message}}


# Chat Completions, which DeepSeek speaks too

DONE = b"data: [DONE]\n\n"


def chunk(choices, **fields):
    head = {
        "id": "chatcmpl-1",
        "object": "chat.completion.chunk",
        "created": 1798900000,
        "model": "some-model",
    }
    return head | {"choices": choices} | fields


def delta(**fields):
    return chunk([{"index": 0, "delta": fields, "finish_reason": None}])


def finish(reason="stop", **fields):
    return chunk([{"index": 0, "delta": {}, "finish_reason": reason, **fields}])


def tokens(prompt=31, completion=7, cached=0):
    counts = {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
    }
    return counts | {"prompt_tokens_details": {"cached_tokens": cached}}


def say(*texts):
    return [delta(content=text) for text in texts]


def piece(arguments, name=ANY, **fields):
    """One fragment of a tool call, holding only the fields that are given."""
    function = {"arguments": arguments} if name is ANY else {"name": name, "arguments": arguments}
    kind = {"type": "function"} if function.get("name") else {}
    return delta(tool_calls=[fields | kind | {"function": function}])


def pieces(index, id, name, parts):
    return [piece("", name, index=index, id=id), *(piece(part, index=index) for part in parts)]


ROLE = delta(role="assistant", content="")


def chat(*events, reason="stop", usage=None):
    return sse(ROLE, *events, finish(reason), chunk([], usage=usage or tokens()), DONE)


def chat_calls(*events):
    return chat(*events, reason="tool_calls")


def interleave(first, second):
    return [event for pair in zip(first, second, strict=True) for event in pair]


# Responses


def item_events(index, item, empty, inner):
    """`inner` holds (type, fields) for each event between the item's `added` and `done`."""
    where = {"output_index": index}
    return [
        {"type": "response.output_item.added", **where, "item": item | empty},
        *(
            {"type": f"response.{type}", **where, "item_id": item["id"], **fields}
            for type, fields in inner
        ),
        {"type": "response.output_item.done", **where, "item": item},
    ]


def message_item(index, texts, status="completed"):
    part, at = (
        {"type": "output_text", "text": "".join(texts), "annotations": []},
        {"content_index": 0},
    )
    item = {
        "type": "message",
        "id": f"msg_{index}",
        "role": "assistant",
        "status": status,
        "content": [part],
    }
    inner = [
        ("content_part.added", at | {"part": part | {"text": ""}}),
        *(("output_text.delta", at | {"delta": text, "logprobs": []}) for text in texts),
        ("output_text.done", at | {"text": part["text"], "logprobs": []}),
        ("content_part.done", at | {"part": part}),
    ]
    return item_events(index, item, {"status": "in_progress", "content": []}, inner)


def call_item(index, id, name, parts, status="completed"):
    whole = {"name": name, "arguments": "".join(parts)}
    item = {"type": "function_call", "id": f"fc_{index}", "call_id": id, "status": status, **whole}
    inner = [("function_call_arguments.delta", {"delta": part}) for part in parts]
    inner.append(("function_call_arguments.done", whole))
    return item_events(index, item, {"status": "in_progress", "arguments": ""}, inner)


def response_events(*events, status="completed", **fields):
    """The whole numbered sequence; with `status=None` it lacks a terminal event."""
    head = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1798900000,
        "model": "some-model",
        "output": [],
    }
    head |= {
        "status": "in_progress",
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    usage = {"input_tokens": 31, "output_tokens": 7, "total_tokens": 38}
    usage |= {
        "input_tokens_details": {"cached_tokens": 16},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    output = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    events = [
        {"type": f"response.{type}", "response": head} for type in ("created", "in_progress")
    ] + list(events)
    if status:
        final = head | {"status": status, "output": output, "usage": usage} | fields
        events.append({"type": f"response.{status}", "response": final})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def responses(*events, **ending):
    return sse(*response_events(*events, **ending))


def twice(events, type):
    return [copy for event in events for copy in [event] * (2 if event["type"] == type else 1)]


# Anthropic Messages


def message_start(**usage):
    message = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "some-model",
        "content": [],
    }
    message |= {
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": 31, "output_tokens": 1} | usage,
    }
    return {"type": "message_start", "message": message}


def message_end(reason="end_turn", **usage):
    ending = {
        "delta": {"stop_reason": reason, "stop_sequence": None},
        "usage": {"output_tokens": 7} | usage,
    }
    return [{"type": "message_delta", **ending}, {"type": "message_stop"}]


def block(index, start, deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def text_block(index, texts):
    return block(
        index,
        {"type": "text", "text": ""},
        [{"type": "text_delta", "text": text} for text in texts],
    )


def thinking_block(index, text):
    deltas = [
        {"type": "thinking_delta", "thinking": text},
        {"type": "signature_delta", "signature": "c2lnbmVk"},
    ]
    return block(index, {"type": "thinking", "thinking": "", "signature": ""}, deltas)


def tool_block(index, id, name, parts):
    deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
    return block(index, {"type": "tool_use", "id": id, "name": name, "input": {}}, deltas)


def messages(*events, reason="end_turn", **usage):
    return sse(message_start(**usage), {"type": "ping"}, *events, *message_end(reason))
