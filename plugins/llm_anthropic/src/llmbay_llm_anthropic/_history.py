"""Write a history as Messages turns. Thinking goes back untouched, and only to its maker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec import Raw

from llmbay import (
    Block,
    Document,
    Image,
    LLMError,
    Message,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolResult,
    sent_name,
)
from llmbay_llm_http import call_id, encoded, object_arguments, own_state, ready_to_send

from ._stream import PROTOCOL, UNBOUND


def turns(messages: Sequence[Message], model: str) -> list[dict[str, Any]]:
    """Neighbours of one role are merged, which puts all of a turn's results in one message."""
    merged: list[dict[str, Any]] = []
    contents = encoded(messages, f"{PROTOCOL} {model}", lambda message: _content(message, model))
    last_role = None
    for message, content in zip(messages, contents, strict=True):
        role = "assistant" if message.role == "assistant" else "user"
        if role == last_role:
            merged[-1]["content"] += content
        elif content:
            merged.append({"role": role, "content": list(content)})
            last_role = role
    if last_role != "user" and not (messages and messages[-1].role == "assistant"):
        # Left out, it would have the model carry on its own last answer.
        raise LLMError("The last message is empty. Give it some text.", code="invalid_request")
    return merged


def has_lost_binding(request: Request) -> bool:
    """Whether the model's latest thinking was made after earlier thinking had been dropped."""
    for message in reversed(request.messages):
        for block in message.blocks if message.model == request.model else ():
            if type(block) is Reasoning and (state := own_state(block.state, PROTOCOL, True)):
                return UNBOUND in state
    return False


def _content(message: Message, model: str) -> list[Any]:
    blocks: Sequence[Block] = message.blocks
    if message.role == "system":  # not every model takes that role within the history
        blocks = [Text(f"<system>{message.text}</system>")]
    parts = [part for block in blocks if (part := _part(block, message.model == model))]
    while parts and "thinking" in parts[-1]["type"]:  # a turn cannot end in it
        parts.pop()
    return ready_to_send(parts, message)


def _part(block: Block, is_maker: bool) -> dict[str, Any] | None:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text} if block.text.strip() else None
    if isinstance(block, ToolCall):
        arguments = Raw(object_arguments(block))
        use = {"type": "tool_use", "id": call_id(block.id), "name": sent_name(block.name)}
        return {**use, "input": arguments}
    if isinstance(block, ToolResult):
        content = [part for inner in block.content if (part := _part(inner, False))]
        result = {"type": "tool_result", "tool_use_id": call_id(block.call_id)}
        # An error with no content is refused.
        return {**result, "content": content or "(no output)", "is_error": block.is_error}
    if isinstance(block, (Image, Document)):
        source = {"type": "url", "url": block.url}
        if block.is_inline:
            media_type, data = block.split()
            source = {"type": "base64", "media_type": media_type, "data": data}
        return {"type": "image" if isinstance(block, Image) else "document", "source": source}
    state: dict[str, Any] | None = own_state(block.state, PROTOCOL, is_maker)
    if state and isinstance(block, Reasoning):
        state.pop(UNBOUND, None)
        return state | {"thinking": block.text} if state["type"] == "thinking" else state
    return state
