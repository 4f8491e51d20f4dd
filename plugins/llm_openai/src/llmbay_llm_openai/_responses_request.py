"""Write a Responses request. Nothing is stored on the server, so the history is sent whole."""

import re
from collections.abc import AsyncGenerator, Sequence
from itertools import chain, groupby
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
    Opaque,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    VendorTool,
    essential_fields,
    extra_fields,
    sent_name,
)
from llmbay_llm_http import (
    Forwarded,
    Post,
    Taping,
    Writers,
    adopt,
    ask,
    call_id,
    encoded,
    forwarded_body,
    function_fields,
    is_adopted,
    is_plain_text,
    json_body,
    may_constrain,
    object_arguments,
    own_state,
    ready_to_send,
    result_text,
    schema_format,
    split_system,
    tool_extras,
    without_state,
)

from ._responses_stream import PROTOCOL, ResponsesDecoder

_REASONING_PARTS = {"summary": "summary_text", "content": "reasoning_text"}
_CACHE_MARKS = ("prompt_cache_breakpoint",)
_NO_ENCRYPTION = re.compile(r"(?i)encrypted content is not supported")
_UNREADABLE = re.compile(r"(?i)encrypted.content|items are not persisted|item with id .rs_")


def stream_responses(call: Call) -> AsyncGenerator[Event]:
    return ask(call, lambda streams: _post(call, streams))


def _post(call: Call, streams: bool) -> Post:
    def instead(refusal: LLMError) -> AsyncGenerator[Event] | None:
        if asks_for_reasoning and _NO_ENCRYPTION.search(str(refusal)):
            notice = f"{request.model} has no encrypted reasoning, and is no longer asked for it."
            adopt(call, "include", False, notice)
            return stream_responses(call)
        amended = without_state(call) if _UNREADABLE.search(str(refusal)) else None
        return stream_responses(amended) if amended else None

    request, headers = call.request, call.request.params.extra_headers
    body = {"model": request.model_id, "stream": streams}
    if forwarded := Forwarded.onto_own_protocol(request):
        writers = Writers(_body, lambda run: _input(run, request.model), "input", "instructions")
        content = encode(forwarded_body(call, forwarded, writers) | body)
        return Post("/responses", content, Taping(ResponsesDecoder(), call, forwarded), headers)
    body |= {"store": False} | _body(call)
    asks_for_reasoning = call.facts.efforts != () and is_adopted(call, "include") is not False
    if asks_for_reasoning:
        body["include"] = ["reasoning.encrypted_content", *body.get("include", ())]
    return Post("/responses", json_body(body, request), ResponsesDecoder(), headers, instead)


def _body(call: Call) -> dict[str, Any]:
    request, body = call.request, _parameters(call)
    if request.tools:
        body["tools"] = encoded(request.tools, PROTOCOL, _tool)
    return body | {"input": _input(request.messages, request.model)}


def _input(messages: Sequence[Message], model: str) -> list[Any]:
    # A message and not `instructions`, which the newest models never cache.
    system, turns = split_system(messages)
    items = encoded(turns, f"{PROTOCOL} {model}", lambda message: _items(message, model))
    opening = [{"role": "system", "content": system}] if system else []
    return [*opening, *chain.from_iterable(items)]


def _parameters(call: Call) -> dict[str, Any]:
    request, params, facts = call.request, call.request.params, call.facts
    fields: dict[str, Any] = {
        "max_output_tokens": params.max_tokens,
        "temperature": params.temperature,
        "top_p": params.top_p,
        "stop": params.stop or None,
        "seed": params.seed,
        "top_k": params.top_k,
        "frequency_penalty": params.frequency_penalty,
        "presence_penalty": params.presence_penalty,
        "user": params.user,
        # A summary is not asked for, since it is refused to organisations that are not verified.
        "reasoning": {"effort": params.reasoning_effort} if params.reasoning_effort else None,
    }
    if params.logprobs is not None:
        fields["include"] = ["message.output_text.logprobs"]
        fields["top_logprobs"] = params.logprobs or None
    if request.tools:
        choice: Any = params.tool_choice
        if choice not in (None, "auto", "none", "required"):
            choice = _choice_of(next(tool for tool in request.tools if tool.name == choice))
        fields |= {"tool_choice": choice, "parallel_tool_calls": params.parallel_tool_calls}
    output = request.output if request.output and may_constrain(call) else None
    if output and facts.json_schema is not False:
        fields["text"] = {"format": {"type": "json_schema", **schema_format(output)}}
    elif output and facts.json_mode:
        fields["text"] = {"format": {"type": "json_object"}}
    return {name: value for name, value in fields.items() if value is not None}


def _choice_of(tool: Tool) -> dict[str, Any]:
    if isinstance(tool, VendorTool):
        naming = ("type", "name", "server_label")
        return {key: tool.definition[key] for key in naming if key in tool.definition}
    return {"type": "function", "name": sent_name(tool.name)}


def _tool(tool: Tool) -> Raw:
    if isinstance(tool, VendorTool):
        return Raw(encode(tool.definition))
    fields = {"type": "function", "strict": False} | function_fields(tool)
    return Raw(encode(fields | tool_extras(tool, "responses", ["defer_loading"])))


def _items(message: Message, model: str) -> list[Any]:
    blocks: Any = message.blocks
    extra_fields(message, PROTOCOL)  # This protocol has none, so it only refuses another's.
    if message.role == "assistant":
        items = _assistant_items(message, message.is_from(model))
    elif message.role == "tool":
        items = [_result(result) for result in blocks]
    elif len(blocks) <= 1 and is_plain_text(blocks):
        items = [{"role": message.role, "content": message.text}]
    else:
        items = []
        for are_parts, group in groupby(map(_part, blocks), _is_part):
            run = list(group)
            items += [{"role": message.role, "content": run}] if are_parts else run
    return ready_to_send(items, message)


def _is_part(fields: dict[str, Any]) -> bool:
    """A user's opaque block may be an item of its own, such as the answer to an approval."""
    return bool(fields["type"].startswith("input_"))


def _assistant_items(message: Message, is_maker: bool) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = []
    calls: list[dict[str, Any]] = []
    with_ids = False  # an item's id ties it to its reasoning, and is refused without it
    for block in message.blocks:
        state = own_state(getattr(block, "state", None), PROTOCOL, is_maker) or {}
        if isinstance(block, Reasoning) and "phase" in state:
            block = Text(block.text)  # commentary goes back as the message that it was
        if not with_ids and isinstance(block, (ToolCall, Text)):
            state.pop("id", None)
        if isinstance(block, ToolCall):
            item = {"type": "function_call", "call_id": call_id(block.id)}
            item |= {"name": sent_name(block.name), "arguments": object_arguments(block)}
            (items if is_maker else calls).append(item | state)
        elif isinstance(block, Text) and state.keys() & {"id", "annotations"}:
            annotations = state.pop("annotations", [])
            content = [{"type": "output_text", "text": block.text, "annotations": annotations}]
            shape = {"type": "message", "role": "assistant", "status": "completed"}
            items.append({**shape, "content": content, **state})
        elif isinstance(block, Text):
            items.append({"type": "message", "role": "assistant", "content": block.text} | state)
        elif isinstance(block, Opaque) and block.essential:
            items.append(essential_fields(block, PROTOCOL))
        elif state:
            with_ids |= isinstance(block, Reasoning)
            items.append(_saying(block.text, state) if isinstance(block, Reasoning) else state)
    while items and items[-1]["type"] == "reasoning":  # refused without the item that it led to
        items.pop()
    return items + calls  # some servers refuse a message between a call and its result


def _saying(text: str, item: dict[str, Any]) -> dict[str, Any]:
    """A reasoning item has its own copy of the text, which must not outlast an edit of it."""
    copies = {name: item[name] for name in _REASONING_PARTS if item.get(name)}
    for parts in copies.values():
        pieces = [part.get("text") or "" for part in parts if isinstance(part, dict)]
        if all(piece.strip() in text for piece in pieces):
            return item
    edited: dict[str, Any] = item | {name: [] for name in copies}
    if text and (name := next(iter(copies), None)):
        edited[name] = [{"type": _REASONING_PARTS[name], "text": text}]
    return edited


def _result(result: ToolResult) -> dict[str, Any]:
    output: Any = result_text(result)
    if not is_plain_text(result.content):
        flag = [Text("Error:")] if result.is_error else []
        output = [_part(block) for block in (*flag, *result.content)]
    item = {"type": "function_call_output", "call_id": call_id(result.call_id), "output": output}
    return item | extra_fields(result, PROTOCOL)


def _part(block: Text | Image | Document | Opaque) -> dict[str, Any]:
    if isinstance(block, Opaque):
        return essential_fields(block, PROTOCOL)
    extra = extra_fields(block, PROTOCOL, _CACHE_MARKS)
    if isinstance(block, Text):
        return {"type": "input_text", "text": block.text, **extra}
    if isinstance(block, Image):
        source = {"file_id": block.file_id} if block.file_id else {"image_url": block.url_to_send}
        return {"type": "input_image", **source, "detail": block.detail or "auto", **extra}
    if block.is_text:
        return {"type": "input_text", "text": block.as_prompt(), **extra}
    if block.is_inline:
        source = {"filename": block.name or "document.pdf", "file_data": block.url_to_send}
    else:
        source = {"file_id": block.file_id} if block.file_id else {"file_url": block.url}
    return {"type": "input_file", **source, **extra}
