"""Turn what callers pass as input into messages, whichever protocol's form it has."""

from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from typing import Any, Protocol

import msgspec

from .._core.errors import LLMError
from .._core.host import Host
from .._tools.calls import BaseBlock
from .._tools.remembered import Remembered
from .blocks import Block, Text, ToolResult
from .forms import anthropic, chat, responses
from .forms.export import export
from .forms.fields import Fields, plain, read_content, refuse_unknown_keys
from .messages import Message


class SdkObject(Protocol):
    """A message or an item as the openai, anthropic or litellm package returns it."""

    def model_dump(self) -> Any: ...


_Item = str | Message | Mapping[str, Any] | SdkObject
Input = _Item | Iterable[_Item]
"""A string, a `Message`, a vendor's dict or an SDK's object, or a list of any of these."""
_Reader = Callable[[Any], tuple[Message, ...]]
_MEDIA = {"image_url", "file", "image", "document", "input_image", "input_file", "input_audio"}
_SPEAKERS = ("system", "user", "assistant")
_PIECE = object()  # A message that may be only a piece of an answer has this key in its memo.


def to_messages(given: Input, host: Host | None = None) -> list[Message]:
    """Convert a string, messages, or any protocol's dicts. Messages pass through as they are."""
    items: list[Any] = given if type(given) is list else _listed(given)
    if {Message}.issuperset(map(type, items)):
        return list(items)
    # A lone question, with or without a system prompt, comes only once.
    remembered = host.per_kernel(_memory) if host and len(items) > 2 else _read
    messages: list[Message] = []
    may_have_pieces = False
    for position, item in enumerate(items):
        try:
            if type(item) is not dict and not isinstance(item := plain(item), Mapping):
                messages.append(_from_object(item))
                continue
            content = item.get("content")
            if type(content) is list or "type" in item:
                may_have_pieces = True
                # Looking up an image costs more than it saves.
                heavy = type(content) is list and _holds_media(content)
                messages += _read(item) if heavy else remembered(item)
            else:
                messages += remembered(item)
        except (LLMError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            reason = f"messages[{position}] cannot be used: {_reason(error)}"
            raise LLMError(reason, code="invalid_request") from None
    return _with_whole_turns(messages) if may_have_pieces else messages


def to_openai(given: Input) -> list[dict[str, Any]]:
    """Messages as Chat Completions dicts. Reasoning and provider state have no place in those."""
    return export(to_messages(given))


def _listed(given: Input) -> list[Any]:
    is_one = isinstance(given, (str, Message, Mapping)) or hasattr(given, "model_dump")
    return list(given) if not is_one and isinstance(given, Iterable) else [given]


def _from_object(item: object) -> Message:
    if isinstance(item, Message):
        return item
    if isinstance(item, str):
        return Message.user(item)
    raise LLMError(
        f"it is {type(item).__name__}, not a string, a Message or a dict.", code="invalid_request"
    )


def _holds_media(parts: list[Any]) -> bool:
    return any(type(part) is not dict or part.get("type") in _MEDIA for part in parts)


def _reason(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"it lacks the key {error}."
    if isinstance(error, (LLMError, msgspec.ValidationError)):
        return str(error)
    return f"it does not have the shape of a message ({error})."


def _memory() -> _Reader:
    return Remembered(_read)


def _read(item: Fields) -> tuple[Message, ...]:
    content = item.get("content")
    if len(item) == 2 and type(content) is str and content and item.get("role") in _SPEAKERS:
        return (Message(item["role"], (Text(content),)),)  # Every protocol spells this alike.
    if "blocks" in item:
        return (msgspec.convert(item, Message),)
    if "choices" in item or item.get("object") == "response":
        raise LLMError(
            "it is a whole response. Pass its `choices[0].message`, or the items of its `output`.",
            code="invalid_request",
        )
    if anthropic.is_response(item):
        item = {"role": item["role"], "content": item["content"]}
    elif responses.is_item(item):
        return (_read_item(item),)
    if item["role"] == "user" and isinstance(content, (list, tuple)):
        blocks = read_content(content, _read_part)
        if ToolResult in map(type, blocks):
            refuse_unknown_keys(item, {"role", "content"})
            return tuple(anthropic.split_user_turn(blocks))
        item = {**item, "content": blocks}
    message = chat.read_message(item, _read_part)
    if type(item.get("content")) is list and message.tool_calls:
        message.memo[_PIECE] = True  # Messages lets a turn go on in a further message.
    return (message,)


def _read_item(item: Fields) -> Message:
    if (message := responses.read_item(item, _read_part)) is None:
        raise LLMError(
            f"its type {item['type']!r:.40} is no kind of message or item. If it is a part, put it "
            'in {"role": "user", "content": [...]}.',
            code="invalid_request",
        )
    if message.role == "assistant":
        message.memo[_PIECE] = True
    return message


def _read_part(given: Any) -> Block:
    if isinstance(given, str):
        return Text(given)
    if isinstance(given, BaseBlock):
        return given  # type: ignore[return-value]  # the message checks its kind
    if isinstance(part := plain(given), Mapping) and (
        block := anthropic.read_part(part, _read_part)
        or chat.read_part(part)
        or responses.read_part(part)
    ):
        return block
    raise LLMError(
        f"its content holds {part!r:.60}, which is no part of Chat Completions, Responses or "
        "Messages. Check its type and fields.",
        code="invalid_request",
    )


def _with_whole_turns(messages: list[Message]) -> list[Message]:
    """Join the pieces of each answer. An assistant's message beside them belongs to it too."""
    joined: list[Message] = []
    for in_answer, group in groupby(messages, _may_be_in_an_answer):
        run = list(group)
        if in_answer and len(run) > 1 and any(_PIECE in message.memo for message in run):
            # The result is remembered, or its encoding would be lost at every step.
            first, rest = run[0], run[1:]
            known = first.memo.get(_with_whole_turns)
            if known is None or known[0] != rest:
                known = first.memo[_with_whole_turns] = rest, responses.joined_turn(run)
            run = [known[1]]
        joined += run
    return joined


def _may_be_in_an_answer(message: Message) -> bool:
    return message.role == "assistant" and not (message.model or message.name or message.extra)
