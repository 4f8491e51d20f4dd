"""The fields of a vendor's dict for which a block has no name: keeping them, and sending them.

A block keeps two kinds. Its `state` is what a model wrote for its own use, and stays behind when
the history moves. Its `extra` is what the caller asked for, and is either sent or refused.
"""

import base64
from collections.abc import Callable, Collection, Mapping
from typing import Any

import msgspec

from ..._core.errors import LLMError
from ..._tools.calls import BaseBlock, Problem, ProviderState, ToolCall
from ..blocks import Block, Document, Text
from ..messages import Message

Fields = Mapping[str, Any]
PartReader = Callable[[Any], Block]
_OBJECT = msgspec.json.Decoder(dict)
CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")
_LABELS = ("title", "name", "namespace", "toolset_name", "caller")  # None of these is content.


def plain(given: Any) -> Any:
    """An SDK's object as the dict that it stands for. Anything else is returned as it is."""
    if type(given) is dict or not hasattr(given, "model_dump"):
        return given
    return given.model_dump(by_alias=True, exclude_none=True)


def kept(protocol: str, fields: Fields) -> ProviderState | None:
    """The fields that have a value, as JSON."""
    present = {name: value for name, value in fields.items() if value is not None}
    return as_given(protocol, present) if present else None


def as_given(protocol: str, value: Any) -> ProviderState:
    return ProviderState(protocol, msgspec.json.encode(value, enc_hook=_dumped).decode())


def _dumped(value: Any) -> Any:
    if (fields := plain(value)) is value:
        raise TypeError(f"{type(value).__name__} is not JSON")
    return fields


def only(fields: Fields, *names: str) -> dict[str, Any]:
    return {name: fields[name] for name in names if fields.get(name)}


def other_than(fields: Fields, *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}


def refuse_unknown_keys(message: Fields, known: set[str]) -> None:
    if message.keys() <= known:
        return
    for key in message:
        if key not in known and message[key]:
            raise LLMError(f"its key {key!r} would not be sent. Remove it.", "invalid_request")


def read_content(content: Any, read_part: PartReader) -> list[Any]:
    if content is None or isinstance(content, str):
        return [Text(content)] if content else []
    if isinstance(content, (list, tuple)):
        return [read_part(part) for part in content]
    raise LLMError(
        f"its content is {type(content).__name__}, not a string or a list of parts. "
        "For data, pass json.dumps(...).",
        code="invalid_request",
    )


def read_call(call_id: str, name: str, arguments: Any, **kept_fields: Any) -> ToolCall:
    if not (isinstance(call_id, str) and isinstance(name, str)):
        raise LLMError("a tool call's id and name must be strings.", code="invalid_request")
    raw = arguments or "{}"
    if not isinstance(raw, str):
        raw = msgspec.json.encode(raw).decode()
    try:
        if type(arguments) is not dict:
            _OBJECT.decode(raw)
    except ValueError:
        problem = Problem("not_json", "The arguments are not a JSON object.")
        return ToolCall(call_id, name, raw, problem, **kept_fields)
    return ToolCall(call_id, name, raw, **kept_fields)


def read_detail(fields: Fields) -> str | None:
    return None if fields.get("detail") == "auto" else fields.get("detail")


def read_file_data(data: str, name: str | None) -> Document:
    """OpenAI's `file_data` is a URL, or the file in bare base64."""
    if ":" in data[:8]:
        return Document(data, name)
    return Document.load(base64.b64decode(data, validate=True)).replace(name=name)


def extra_fields(
    holder: BaseBlock | Message, protocol: str, cache_marks: Collection[str] = ()
) -> dict[str, Any]:
    """What to send of a block's or a message's `extra`. Raises if `protocol` cannot carry it.

    A mark for the prompt cache changes no answer, so it is left out unless it is in `cache_marks`.
    """
    if holder.extra is None:
        return {}
    fields = {}
    for name, value in msgspec.json.decode(holder.extra.data).items():
        if name in cache_marks or (holder.extra.protocol == protocol and name not in CACHE_MARKS):
            fields[name] = value
        elif name not in (*CACHE_MARKS, *_LABELS):
            raise cannot_carry(protocol, f"the field {name!r}", holder.extra.protocol)
    return fields


def cannot_carry(protocol: str, what: str, origin: str) -> LLMError:
    return LLMError(
        f"The messages hold {what} of the {origin} protocol, which the {protocol} protocol cannot "
        f"carry. Nothing was sent. Remove it, or use a route that speaks {origin}.",
        code="unsupported",
    )
