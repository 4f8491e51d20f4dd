"""Read the items and parts of OpenAI's Responses protocol."""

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
    other_than,
    plain,
    read_call,
    read_content,
    read_detail,
    read_file_data,
    refuse_unknown_keys,
)

PROTOCOL = "responses"
_MESSAGE_KEYS = {"type", "role", "content", "id", "status", "phase"}
_SERVER_WORK = ("_call", "_list_tools", "_request", "program", "program_output")
_CALLERS_ITEMS = (
    *("_output", "_response", "_tools", "_update", "_reference"),
    *("_trigger", "_deadline", "_reminder", "compaction"),
)


def is_item(item: Fields) -> bool:
    """A message may leave out its type, and then only these fields tell it from one of Chat."""
    return "type" in item or (item.get("role") != "tool" and ("phase" in item or "status" in item))


def read_item(item: Fields, read_part: PartReader) -> Message | None:
    """The message for an item, or None if the item is not of this protocol."""
    match kind := item.get("type") or "message":
        case "message":
            return _message(item, read_part)
        case "function_call":
            return _from_model(_call(item))
        case "function_call_output":
            content = tuple(read_content(item["output"], read_part))
            extra = kept(PROTOCOL, other_than(item, "type", "call_id", "output", "id", "status"))
            return Message("tool", (ToolResult(item["call_id"], content, extra=extra),))
        case "reasoning":
            parts = map(plain, item.get("summary") or item.get("content") or ())
            text = "\n\n".join([part["text"] for part in parts])
            state = kept(PROTOCOL, {"summary": [], **other_than(item, "status")})
            return _from_model(Reasoning(text, state))
    if kind.endswith(_SERVER_WORK) or item.get("execution") == "server":
        return _from_model(Opaque(as_given(PROTOCOL, item)))
    if kind.endswith(_CALLERS_ITEMS):
        return Message("user", (Opaque(as_given(PROTOCOL, item), essential=True),))
    return None


def _from_model(*blocks: Block) -> Message:
    return Message("assistant", blocks, native=True)


def _call(item: Fields) -> ToolCall:
    rest = other_than(item, "type", "call_id", "name", "arguments", "status", "parsed_arguments")
    state = kept(PROTOCOL, rest)
    return read_call(item["call_id"], item["name"], item.get("arguments"), state=state)


def _message(item: Fields, read_part: PartReader) -> Message:
    refuse_unknown_keys(item, _MESSAGE_KEYS)
    role, content = item["role"], item.get("content")
    blocks = read_content(content, read_part)
    if role != "assistant":
        return Message("system" if role == "developer" else role, tuple(blocks))
    # The item's id may be sent only once, so its parts become one block.
    text = "".join([block.text for block in blocks])
    parts = map(plain, content) if isinstance(content, (list, tuple)) else ()
    notes = [note for p in parts if isinstance(p, dict) for note in p.get("annotations") or ()]
    state = only(item, "id", "phase") | {"annotations": notes or None}
    return _from_model(Text(text, kept(PROTOCOL, state)))


def joined_turn(messages: list[Message]) -> Message:
    """The items of one answer as one message, since a result must follow its call's message."""
    return _from_model(*[block for message in messages for block in message.blocks])


def read_part(part: Fields) -> Block | None:
    """The block for a part, or None if the part is not of this protocol."""
    marks = kept(PROTOCOL, only(part, *CACHE_MARKS))
    match part:
        case {"type": "input_text" | "output_text", "text": str(text)}:
            return Text(text, extra=marks)
        case {"type": "input_image"}:
            url, file_id = part.get("image_url") or "", part.get("file_id")
            return Image(url, file_id=file_id, detail=read_detail(part), extra=marks)
        case {"type": "input_file"}:
            name, file_id = part.get("filename"), part.get("file_id")
            if data := part.get("file_data"):
                document = read_file_data(data, name)
            else:
                document = Document(part.get("file_url") or "", name, file_id=file_id)
            extra = only(part, *CACHE_MARKS) | {"detail": read_detail(part)}
            return document.replace(extra=kept(PROTOCOL, extra))
    return None
