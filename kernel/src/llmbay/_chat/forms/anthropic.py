"""Read the blocks of Anthropic's Messages protocol."""

from itertools import groupby
from typing import Any

from ..._tools.calls import ToolCall
from ..blocks import Block, Document, Image, Opaque, Reasoning, Text, ToolResult
from ..messages import Message
from .fields import (
    Fields,
    PartReader,
    as_given,
    kept,
    only,
    other_than,
    read_call,
    read_content,
)

PROTOCOL = "anthropic"
_BLOCKS_SENT_AS_GIVEN = (
    *("compaction", "container_upload", "search_result"),
    *("tool_addition", "tool_removal", "tool_reference"),
)
_OF_A_CALL = {"type", "id", "name", "input"}
_OF_A_RESULT = {"type", "tool_use_id", "content", "is_error"}
_SERVER_WORK = ("_tool_use", "_tool_result", "_tool_listing", "fallback")


def is_response(item: Fields) -> bool:
    """Whether this is all that the API returned, of which only role and content are history."""
    return item.get("type") == "message" and ("usage" in item or "stop_reason" in item)


def split_user_turn(blocks: list[Block]) -> list[Message]:
    """Results travel in a user turn here, and in a message of their own in llmbay."""
    if len(blocks) == 1:
        return [Message("tool" if type(blocks[0]) is ToolResult else "user", tuple(blocks))]
    runs = groupby(blocks, lambda block: type(block) is ToolResult)
    return [Message("tool" if are_results else "user", tuple(run)) for are_results, run in runs]


def read_part(part: Fields, read_inner: PartReader) -> Block | None:
    """The block for a part, or None if the part is not of this protocol."""
    # These three make up most of a long history, and each failed pattern below costs time.
    kind = part.get("type")
    if kind == "text" and len(part) == 2 and type(text := part.get("text")) is str:
        return Text(text)
    if kind == "tool_use":
        return _call(part)
    if kind == "tool_result":
        return _result(part, read_inner)
    match part:
        case {"type": "text", "text": str(text), "citations": [_, *_]}:
            mark = kept(PROTOCOL, only(part, "cache_control"))
            return Text(text, kept(PROTOCOL, only(part, "citations")), extra=mark)
        case {"type": "thinking", "thinking": str(text)}:
            signed = {"type": "thinking", "signature": part.get("signature")}
            return Reasoning(text, as_given(PROTOCOL, signed) if signed["signature"] else None)
        case {"type": "redacted_thinking", "data": str()}:
            return Reasoning("", kept(PROTOCOL, part))
        case {"type": "image" | "document", "source": {"type": str()}}:
            return _media(part)
        case {"type": str(kind)} if kind in _BLOCKS_SENT_AS_GIVEN or kind.endswith(_SERVER_WORK):
            return Opaque(as_given(PROTOCOL, part), essential=kind in _BLOCKS_SENT_AS_GIVEN)
    return None


def _call(part: Fields) -> ToolCall:
    state = mark = None
    if not part.keys() <= _OF_A_CALL:
        state = kept(PROTOCOL, other_than(part, *_OF_A_CALL, "cache_control"))
        mark = kept(PROTOCOL, only(part, "cache_control"))
    return read_call(part["id"], part["name"], part.get("input"), state=state, extra=mark)


def _result(part: Fields, read_inner: PartReader) -> ToolResult:
    content = tuple(read_content(part.get("content"), read_inner))
    if part.keys() <= _OF_A_RESULT:
        return ToolResult(part["tool_use_id"], content, bool(part.get("is_error")))
    rest = other_than(part, *_OF_A_RESULT)
    status = rest.pop("status") if rest.get("status") in ("completed", "failed") else None
    failed = bool(part.get("is_error")) or status == "failed"
    return ToolResult(part["tool_use_id"], content, failed, extra=kept(PROTOCOL, rest))


def _media(part: Fields) -> Block:
    kind: Any = Image if part["type"] == "image" else Document
    rest = other_than(part, "type", "source")
    if rest.get("citations") == {"enabled": False}:
        del rest["citations"]
    block: Block
    match part["source"]:
        case {"type": "base64", "media_type": str(media_type), "data": str(data)}:
            block = kind(f"data:{media_type};base64,{data}")
        case {"type": "url", "url": str(url)}:
            block = kind(url)
        case {"type": "file", "file_id": str(file_id)}:
            block = kind(file_id=file_id)
        case {"type": "text", "data": str(text)}:
            block = Document.from_text(text, part.get("title"))
        case {"type": "base64" | "url" | "file" | "text" as source}:
            raise TypeError(f"a {source} source lacks a field, or has one that is not a string")
        case _:
            return Opaque(as_given(PROTOCOL, part), essential=True)
    return block.replace(extra=kept(PROTOCOL, rest))
