"""Write messages as the dicts of Chat Completions, for programs and data sets that want them."""

from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from ..._core.errors import LLMError
from ..blocks import Content, Document, Image, Opaque, Text, ToolResult
from ..messages import Message
from .chat import PROTOCOL
from .fields import CACHE_MARKS, cannot_carry, extra_fields


def export(messages: Iterable[Message]) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    files: list[dict[str, Any]] = []
    for message in messages:
        if files and message.role != "tool":
            entries.append({"role": "user", "content": files})
            files = []
        results = [block for block in message.blocks if isinstance(block, ToolResult)]
        for result in results:
            text = f"Error: {result.text}" if result.is_error else result.text
            entries.append({"role": "tool", "tool_call_id": result.call_id, "content": text})
            # Only a user message can hold them, and it may not come between two results.
            files += [openai_part(block) for block in result.content if type(block) is not Text]
        if not results:
            entries.append(_entry(message))
    return [*entries, {"role": "user", "content": files}] if files else entries


def _entry(message: Message) -> dict[str, Any]:
    entry: dict[str, Any] = {"role": message.role}
    if message.name:
        entry["name"] = message.name
    parts = [
        openai_part(block)
        for block in message.blocks
        if isinstance(block, (Text, Image, Document)) or (type(block) is Opaque and block.essential)
    ]
    only_text = all(part.keys() == {"type", "text"} for part in parts)
    if only_text and (len(parts) <= 1 or message.role == "assistant"):
        entry["content"] = "".join([part["text"] for part in parts])
    else:
        entry["content"] = parts
    if calls := message.tool_calls:
        entry["content"] = entry["content"] or None
        entry["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.raw}}
            for c in calls
        ]
    return entry | extra_fields(message, PROTOCOL)


def openai_part(block: Content, cache_marks: Collection[str] = CACHE_MARKS) -> dict[str, Any]:
    """A block as a part of a Chat Completions message. Raises if that has no such part."""
    if isinstance(block, Opaque):
        return essential_fields(block, PROTOCOL)
    extra = extra_fields(block, PROTOCOL, cache_marks)
    if isinstance(block, Text):
        return {"type": "text", "text": block.text, **extra}
    if isinstance(block, Image):
        if block.file_id:
            raise _no_part("an image by file_id. Use Image.load")
        detail = {"detail": block.detail} if block.detail else {}
        return {"type": "image_url", "image_url": {"url": block.url_to_send, **detail}, **extra}
    if block.is_text:
        return {"type": "text", "text": block.as_prompt(), **extra}
    if block.file_id:
        file = {"file_id": block.file_id} | ({"filename": block.name} if block.name else {})
    elif block.is_inline or block.given_as:
        file = {"filename": block.name or "document.pdf", "file_data": block.url_to_send}
    else:
        raise _no_part("a document by URL. Download it and use Document.load")
    return {"type": "file", "file": file, **extra}


def essential_fields(block: Opaque, protocol: str) -> dict[str, Any]:
    """The dict that an essential block was given as. Raises if it is of another protocol."""
    fields: dict[str, Any] = msgspec.json.decode(block.state.data)
    if block.state.protocol != protocol:
        raise cannot_carry(protocol, f"a {fields.get('type')!r} block", block.state.protocol)
    return fields


def _no_part(what: str) -> LLMError:
    return LLMError(f"Chat Completions cannot take {what}.", code="unsupported")
