"""Read the messages and parts of Chat Completions, with what compatible servers add to them."""

from collections.abc import Sequence
from typing import Any

from ..._tools.calls import ToolCall
from ..blocks import Block, Document, Image, Opaque, Reasoning, Text, ToolResult
from ..messages import Message
from .fields import (
    CACHE_MARKS,
    Fields,
    PartReader,
    as_given,
    kept,
    only,
    plain,
    read_call,
    read_content,
    read_detail,
    read_file_data,
    refuse_unknown_keys,
)

PROTOCOL = "chat"
_PREFILL_KEYS = ("prefix", "partial")
_BARE_KEYS = {"role", "content"}
_USUAL_KEYS = {"role", "content", "tool_calls"}
_KEYS = {
    *("role", "content", "name", "tool_calls", "tool_call_id", "is_error", "refusal"),
    *("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks"),
    *("cache_control", "audio", *_PREFILL_KEYS),
    # These only describe or repeat the rest.
    *("annotations", "parsed", "provider_specific_fields"),
}
_PARTS_SENT_AS_GIVEN = ("input_audio", "audio_url", "video_url", "input_video", "image_embeds")


def read_message(item: Fields, read_part: PartReader) -> Message:
    role: Any = "system" if item["role"] == "developer" else item["role"]
    if role == "assistant" and item.keys() == _BARE_KEYS:  # as each answer of Messages is
        said = tuple(read_content(item["content"], read_part))
        return Message(role, said, native=_has_state(said))
    if role == "function" or item.get("function_call"):
        return read_message(_as_tool_use(item), read_part)
    refuse_unknown_keys(item, _KEYS)
    if (content := item.get("content")) in (None, ""):
        content = item.get("refusal")
    blocks = read_content(content, read_part)
    if blocks and item.get("cache_control") and not blocks[-1].extra:
        blocks[-1] = blocks[-1].replace(extra=kept(PROTOCOL, only(item, "cache_control")))
    if role == "tool":
        # A result's name repeats its call's, so nothing is lost without it.
        result = ToolResult(item["tool_call_id"], tuple(blocks), bool(item.get("is_error")))
        return Message("tool", (result,))
    blocks += map(_call, item.get("tool_calls") or ())
    if item.keys() <= _USUAL_KEYS:
        return Message(role, tuple(blocks), native=_has_state(blocks))
    blocks = [*_reasoning(item, read_part), *blocks]
    extra = only(item, *_PREFILL_KEYS)
    if audio := item.get("audio"):
        extra["audio"] = {"id": plain(audio)["id"]}
    return Message(
        role,
        tuple(blocks),
        name=item.get("name") or None,
        native=_has_state(blocks),
        extra=kept(PROTOCOL, extra) if extra else None,
    )


def _as_tool_use(item: Fields) -> Fields:
    """The older `function_call` has no id, and its result names the function instead.

    So the name serves as the id. Ids that recur are made unique when the history is sent.
    """
    if item["role"] == "function":
        return {**item, "role": "tool", "tool_call_id": f"call_{item['name']}"}
    function = plain(item["function_call"])
    calls = item.get("tool_calls") or [{"id": f"call_{function['name']}", "function": function}]
    return {**item, "function_call": None, "tool_calls": calls}


def _has_state(blocks: Sequence[Any]) -> bool:
    return any(getattr(block, "state", None) for block in blocks)


def _reasoning(item: Fields, read_part: PartReader) -> list[Block]:
    if signed := item.get("thinking_blocks"):  # litellm repeats their text in reasoning_content
        return read_content(signed, read_part)
    blocks: list[Block] = []
    if thought := item.get("reasoning_content"):
        blocks.append(Reasoning(thought))
    elif thought := item.get("reasoning"):
        blocks.append(Reasoning(thought, given_as="reasoning"))
    if details := item.get("reasoning_details"):
        blocks.append(Reasoning("", as_given(PROTOCOL, details)))
    return blocks


def _call(given: Any) -> ToolCall:
    call = plain(given)
    function, signature = plain(call["function"]), call.get("extra_content")
    state = as_given(PROTOCOL, signature) if signature else None
    return read_call(call["id"], function["name"], function.get("arguments"), state=state)


def read_part(part: Fields) -> Block | None:
    """The block for a part, or None if the part is not of this protocol."""
    marks = kept(PROTOCOL, only(part, *CACHE_MARKS))
    match part:
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return Text(text, extra=marks)
        case {"type": "image_url", "image_url": str(url)}:
            return Image(url, extra=marks)
        case {"type": "image_url", "image_url": {"url": str(url)} as image}:
            return Image(url, detail=read_detail(image), extra=marks)
        case {"type": "file", "file": {"file_data": str(data)} as file}:
            document = read_file_data(data, file.get("filename"))
            return document.replace(given_as=None if document.is_inline else "file", extra=marks)
        case {"type": "file", "file": {"file_id": str(file_id)} as file}:
            return Document(name=file.get("filename"), file_id=file_id, extra=marks)
        case {"type": "document_url", "document_url": str(url)}:
            return Document(url, part.get("document_name"), given_as="document_url", extra=marks)
        case {"type": "thinking", "thinking": list(pieces)}:
            return Reasoning("".join([piece.get("text", "") for piece in pieces]))
        case {"type": kind} if kind in _PARTS_SENT_AS_GIVEN and part.get(kind):
            return Opaque(as_given(PROTOCOL, part), essential=True)
    return None
