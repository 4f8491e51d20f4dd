"""Turn what callers pass as input into messages."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from .._core.errors import LLMError
from .._core.host import Host
from .._tools.calls import Problem, ToolCall
from .._tools.remembered import Remembered
from .blocks import Document, Image, Reasoning, Text, ToolResult
from .messages import Message

Input = str | Message | Mapping[str, Any] | Iterable[str | Message | Mapping[str, Any]]
_DICT_KEYS = {
    *("role", "content", "tool_calls", "tool_call_id", "is_error", "refusal"),
    *("reasoning", "reasoning_content", "annotations"),
}


def to_messages(given: Input, host: Host | None = None) -> list[Message]:
    """Convert a string, messages or OpenAI-style dicts. Messages pass through as they are."""
    if isinstance(given, (str, Message, Mapping)) or not isinstance(given, Iterable):
        given = [given]
    items = list(given)
    # A lone question, with or without a system prompt, comes only once.
    remembered = host.per_kernel(_memory) if host and len(items) > 2 else _from_dict
    return [
        item if type(item) is Message else _convert(item, position, remembered)
        for position, item in enumerate(items)
    ]


def _convert(item: object, position: int, remembered: Callable[[Any], Message]) -> Message:
    try:
        if isinstance(item, (dict, Mapping)):
            # Looking up a list of parts, which may hold an image, costs more than it saves.
            return _from_dict(item) if type(item.get("content")) is list else remembered(item)
        if isinstance(item, str):
            return Message.user(item)
        reason = f"it is {type(item).__name__}, not a string, a Message or a dict."
    except KeyError as error:
        reason = f"it lacks the key {error}."
    except (LLMError, msgspec.ValidationError) as error:
        reason = str(error)
    except (TypeError, AttributeError) as error:
        reason = f"it does not have the shape of an OpenAI chat message ({error})."
    raise LLMError(f"messages[{position}] cannot be used: {reason}", code="invalid_request")


def _from_dict(item: Mapping[str, Any]) -> Message:
    return msgspec.convert(item, Message) if "blocks" in item else _from_openai(item)


def _memory() -> Callable[[Any], Message]:
    return Remembered(_from_dict)


def _from_openai(item: Mapping[str, Any]) -> Message:
    role = item["role"]
    for key in item.keys() - _DICT_KEYS:
        # A tool result's name repeats its call's, so nothing is lost without it.
        if item[key] and (role, key) != ("tool", "name"):
            raise LLMError(f"its key {key!r} would not be sent. Remove it.", "invalid_request")
    if (content := item.get("content")) in (None, ""):
        content = item.get("refusal") or ()
    if isinstance(content, str):
        blocks: list[Text | Image | Document] = [Text(content)]
    elif isinstance(content, (list, tuple)):
        blocks = [_part(part) for part in content]
    else:
        raise LLMError(
            f"its content is {type(content).__name__}, not a string or a list of parts. "
            "For data, pass json.dumps(...).",
            code="invalid_request",
        )
    if role == "tool":
        result = ToolResult(item["tool_call_id"], tuple(blocks), bool(item.get("is_error")))
        return Message("tool", (result,))
    thought = item.get("reasoning_content") or item.get("reasoning")
    calls = map(_call, item.get("tool_calls") or ())
    reasoning = [Reasoning(thought)] if thought else []
    return Message("system" if role == "developer" else role, (*reasoning, *blocks, *calls))


def _part(part: Any) -> Text | Image | Document:
    match part:
        case Text() | Image() | Document():
            return part
        case {"cache_control": _}:
            raise LLMError(
                "a part's 'cache_control' would not be sent. Remove it; caching is a setting "
                "of the route.",
                code="invalid_request",
            )
        case str(text) | {"type": "text", "text": str(text)}:
            return Text(text)
        case {"type": "image_url", "image_url": {"detail": "low" | "high"}}:
            raise LLMError("an image's 'detail' would not be sent. Remove it.", "invalid_request")
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            return Image(url)
        case {"type": "file", "file": {"file_data": str(url)}}:
            return Document(url, part["file"].get("filename"))
    raise LLMError(
        f"its content holds {part!r:.60}, which is not a text, image_url or file part.",
        code="invalid_request",
    )


def _call(call: Mapping[str, Any]) -> ToolCall:
    name, raw = call["function"]["name"], call["function"].get("arguments") or "{}"
    if not isinstance(raw, str):
        raw = msgspec.json.encode(raw).decode()
    try:
        msgspec.json.decode(raw, type=dict)
    except ValueError:
        problem = Problem("not_json", "The arguments are not a JSON object.")
        return ToolCall(call["id"], name, raw, problem)
    return ToolCall(call["id"], name, raw)
