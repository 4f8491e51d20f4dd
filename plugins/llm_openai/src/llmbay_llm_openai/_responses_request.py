"""Write a Responses request. Nothing is stored on the server, so the history is sent whole."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator
from itertools import chain
from typing import Any

from msgspec import Raw
from msgspec.json import encode

from llmbay import (
    Call,
    Document,
    Event,
    Image,
    LLMError,
    Message,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    sent_name,
)
from llmbay_llm_http import (
    Post,
    ask,
    call_id,
    encoded,
    function_fields,
    json_body,
    object_arguments,
    own_state,
    ready_to_send,
    result_text,
    schema_format,
    split_system,
    without_state,
)

from ._responses_stream import PROTOCOL, ResponsesDecoder


def stream_responses(call: Call) -> AsyncGenerator[Event, None]:
    return ask(call, lambda streams: _post(call, streams))


def _post(call: Call, streams: bool) -> Post:
    def instead(refusal: LLMError) -> AsyncGenerator[Event, None] | None:
        unreadable = re.search(r"(?i)encrypted.content", str(refusal))
        amended = without_state(call) if unreadable else None
        return stream_responses(amended) if amended else None

    request = call.request
    body = {"model": request.model_id, "stream": streams, "store": False} | _parameters(call)
    if request.tools:
        body["tools"] = encoded(request.tools, PROTOCOL, _tool)
    # A message and not `instructions`, which the newest models never cache.
    system, turns = split_system(request.messages)
    items = encoded(turns, f"{PROTOCOL} {request.model}", lambda m: _items(m, request.model))
    opening = [{"role": "system", "content": system}] if system else []
    body["input"] = [*opening, *chain.from_iterable(items)]
    headers = request.params.extra_headers
    return Post("/responses", json_body(body, request), ResponsesDecoder(), headers, instead)


def _parameters(call: Call) -> dict[str, Any]:
    request, params, facts = call.request, call.request.params, call.facts
    fields: dict[str, Any] = {
        "include": None if facts.efforts == () else ["reasoning.encrypted_content"],
        "max_output_tokens": params.max_tokens,
        "temperature": params.temperature,
        "top_p": params.top_p,
        "stop": params.stop or None,
        "seed": params.seed,
    }
    reasoning = {"effort": params.reasoning_effort} if params.reasoning_effort else {}
    reasons = (params.reasoning_effort or facts.default_effort or "none") != "none"
    fields["reasoning"] = (reasoning | {"summary": "auto"} if reasons else reasoning) or None
    if request.tools:
        choice: Any = params.tool_choice
        if choice not in (None, "auto", "none", "required"):
            choice = {"type": "function", "name": sent_name(choice)}
        fields |= {"tool_choice": choice, "parallel_tool_calls": params.parallel_tool_calls}
    if request.output and facts.json_schema is not False:
        fields["text"] = {"format": {"type": "json_schema", **schema_format(request.output)}}
    elif request.output and facts.json_mode:
        fields["text"] = {"format": {"type": "json_object"}}
    return {name: value for name, value in fields.items() if value is not None}


def _tool(tool: Tool) -> Raw:
    return Raw(encode({"type": "function", "strict": False} | function_fields(tool)))


def _items(message: Message, model: str) -> list[Any]:
    blocks: Any = message.blocks
    if message.role == "assistant":
        items = _assistant_items(message, message.model == model)
    elif message.role == "tool":
        items = [_result(result) for result in blocks]
    else:
        plain = len(blocks) == 1 and type(blocks[0]) is Text
        content = blocks[0].text if plain else [_part(block) for block in blocks] or ""
        items = [{"role": message.role, "content": content}]
    return ready_to_send(items, message)


def _assistant_items(message: Message, is_maker: bool) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = []
    calls: list[dict[str, Any]] = []
    with_ids = False  # an item's id ties it to its reasoning, and is refused without it
    for block in message.blocks:
        state = own_state(getattr(block, "state", None), PROTOCOL, is_maker) or {}
        if isinstance(block, ToolCall):
            item = {"type": "function_call", "call_id": call_id(block.id)}
            item |= {"name": sent_name(block.name), "arguments": object_arguments(block)}
            (items if is_maker else calls).append(item | state if with_ids else item)
        elif isinstance(block, Text) and with_ids and "id" in state:
            content = [{"type": "output_text", "text": block.text, "annotations": []}]
            shape = {"type": "message", "role": "assistant", "status": "completed"}
            items.append({**shape, "content": content, **state})
        elif isinstance(block, Text):
            state.pop("id", None)
            items.append({"type": "message", "role": "assistant", "content": block.text} | state)
        elif state:
            with_ids |= isinstance(block, Reasoning)
            items.append(state)
    while items and items[-1]["type"] == "reasoning":  # refused without the item that it led to
        items.pop()
    return items + calls  # some servers refuse a message between a call and its result


def _result(result: ToolResult) -> dict[str, Any]:
    output: Any = result_text(result)
    if any(type(block) is not Text for block in result.content):
        flag = [Text("Error:")] if result.is_error else []
        output = [_part(block) for block in (*flag, *result.content)]
    return {"type": "function_call_output", "call_id": call_id(result.call_id), "output": output}


def _part(block: Text | Image | Document) -> dict[str, Any]:
    if isinstance(block, Text):
        return {"type": "input_text", "text": block.text}
    if isinstance(block, Image):
        return {"type": "input_image", "image_url": block.url, "detail": "auto"}
    if not block.is_inline:
        return {"type": "input_file", "file_url": block.url}
    return {"type": "input_file", "filename": block.name or "document.pdf", "file_data": block.url}
