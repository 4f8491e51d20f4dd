"""Write a history as Messages turns. Thinking goes back untouched, and only to its maker."""

from collections.abc import Sequence
from typing import Any

from msgspec import Raw

from llmbay import (
    Block,
    Document,
    Image,
    LLMError,
    Message,
    Opaque,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolResult,
    essential_fields,
    extra_fields,
    sent_name,
)
from llmbay_llm_http import call_id, encoded, object_arguments, own_state, ready_to_send

from ._settings import PROTOCOL
from ._stream import UNBOUND

_CACHE_MARKS = ("cache_control",)


def history(messages: Sequence[Message], model: str) -> tuple[list[Any], list[Any], bool]:
    """The blocks of leading system messages, the turns, and whether any has a cache mark.

    Neighbours of one role are merged, which puts all of a turn's results in one message.
    """
    count = next((i for i, m in enumerate(messages) if not _can_lead(m)), len(messages))
    system = [part for m in messages[:count] for b in m.blocks if (part := _part(b, False))]
    is_marked = any("cache_control" in part for part in system)
    messages = messages[count:]
    merged, turns_are_marked = merged_turns(messages, model)
    last_role = merged[-1]["role"] if merged else None
    if last_role not in ("user", "system") and not (messages and messages[-1].role == "assistant"):
        # Left out, it would have the model carry on its own last answer.
        raise LLMError("The last message is empty. Give it some text.", code="invalid_request")
    return system, merged, is_marked or turns_are_marked


def merged_turns(messages: Sequence[Message], model: str) -> tuple[list[dict[str, Any]], bool]:
    """The turns, and whether any has a cache mark."""
    is_marked = False
    merged: list[dict[str, Any]] = []
    last_role = None
    encodings = encoded(messages, f"{PROTOCOL} {model}", lambda message: _encode(message, model))
    for role, content, has_cache_mark in encodings:
        if has_cache_mark:
            is_marked = True
        if role == last_role:
            merged[-1]["content"] += content
        elif content:
            merged.append({"role": role, "content": list(content)})
            last_role = role
    return merged, is_marked


def _can_lead(message: Message) -> bool:
    return message.role == "system" and Opaque not in map(type, message.blocks)


def has_lost_binding(request: Request) -> bool:
    """Whether the model's latest thinking was made after earlier thinking had been dropped."""
    for message in reversed(request.messages):
        for block in message.blocks if message.model == request.model else ():
            if type(block) is Reasoning and (state := own_state(block.state, PROTOCOL, True)):
                return UNBOUND in state
    return False


def _encode(message: Message, model: str) -> tuple[str, list[Any], bool]:
    """The role that it is sent in, its content, and whether that has a cache mark."""
    extra_fields(message, PROTOCOL)  # This protocol has none, so it only refuses another's.
    blocks: Sequence[Block] = message.blocks
    role = "user" if message.role == "tool" else message.role
    if _can_lead(message):  # not every model takes that role within the history
        mark = next((block.extra for block in reversed(blocks) if block.extra), None)
        role, blocks = "user", [Text(f"<system>{message.text}</system>", extra=mark)]
    is_maker = message.is_from(model)
    parts = [part for block in blocks if (part := _part(block, is_maker))]
    while parts and "thinking" in parts[-1]["type"]:  # a turn cannot end in it
        parts.pop()
    return role, ready_to_send(parts, message), any(map(_has_cache_mark, parts))


def _has_cache_mark(part: dict[str, Any]) -> bool:
    if part.get("cache_control"):
        return True
    inner = part["content"] if part["type"] == "tool_result" else None
    for each in inner if type(inner) is list else ():
        if isinstance(each, dict) and each.get("cache_control"):
            return True
    return False


def _part(block: Block, is_maker: bool) -> dict[str, Any] | None:
    fields = _fields(block, is_maker)
    if fields and block.extra:
        fields |= extra_fields(block, PROTOCOL, _CACHE_MARKS)
    return fields


def _source(block: Image | Document) -> dict[str, Any]:
    if block.file_id:
        return {"type": "file", "file_id": block.file_id}
    if not block.is_inline:
        return {"type": "url", "url": block.url}
    if isinstance(block, Document) and block.media_type.startswith("text/"):
        return {"type": "text", "media_type": "text/plain", "data": block.read_text()}
    media_type, data = block.split()
    return {"type": "base64", "media_type": media_type, "data": data}


def _fields(block: Block, is_maker: bool) -> dict[str, Any] | None:
    if isinstance(block, Text):
        if not block.text or block.text.isspace():
            return None
        text = {"type": "text", "text": block.text}
        return text | (own_state(block.state, PROTOCOL, is_maker) or {}) if block.state else text
    if isinstance(block, ToolCall):
        use = {"type": "tool_use", "id": call_id(block.id), "name": sent_name(block.name)}
        if block.state:
            use |= own_state(block.state, PROTOCOL, is_maker) or {}
        return use | {"input": Raw(object_arguments(block))}
    if isinstance(block, ToolResult):
        content = [part for inner in block.content if (part := _part(inner, False))]
        result: dict[str, Any] = {"type": "tool_result", "tool_use_id": call_id(block.call_id)}
        # The flag is refused beside the newer `status`, and so is an error with no content.
        result["content"] = content or "(no output)"
        if not (block.extra and "status" in extra_fields(block, PROTOCOL)):
            result["is_error"] = block.is_error
        return result
    if isinstance(block, Image):
        return {"type": "image", "source": _source(block)}
    if isinstance(block, Document):
        title = {"title": block.name} if block.name and block.is_text else {}
        return {"type": "document", "source": _source(block), **title}
    if isinstance(block, Opaque) and block.essential:
        return essential_fields(block, PROTOCOL)
    state: dict[str, Any] | None = own_state(block.state, PROTOCOL, is_maker)
    if state and isinstance(block, Reasoning):
        state.pop(UNBOUND, None)
        return state | {"thinking": block.text} if state["type"] == "thinking" else state
    return state
