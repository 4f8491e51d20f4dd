"""What the model is told of a call: the tool's value, the class of its exception, or why not."""

import json

import msgspec
import pydantic_core

from llmbay import Document, Image, Text, ToolError, ToolResult

from ._entries import CallEnded
from ._history import OpenCalls

Content = tuple[Text | Image | Document, ...]

UNKNOWN = (
    "The outcome is unknown: this call started, and was interrupted before it gave a result. "
    "It may or may not have taken effect, so check before you repeat it."
)
_NOT_RUN = "This call was not run: the turn was interrupted before it."


def ended(calls: OpenCalls, position: int, content: Content, *, is_error: bool) -> CallEnded:
    call = calls.calls[position]
    return CallEnded(calls.step, position, call.name, ToolResult(call.id, content, is_error))


def not_run(calls: OpenCalls, position: int, reason: str) -> CallEnded:
    """The result of a call that will not run. If it began earlier, it may have had its effect."""
    text = UNKNOWN if position in calls.started else reason
    return ended(calls, position, (Text(text),), is_error=True)


def given_up(calls: OpenCalls | None) -> list[CallEnded]:
    """Results for the calls that a new prompt overtakes. The user may be saying stop."""
    return [not_run(calls, position, _NOT_RUN) for position in calls.unanswered()] if calls else []


def content_of_error(error: BaseException) -> Content:
    """Only a `ToolError` is written for the model. Any other message may hold a secret."""
    if isinstance(error, ToolError) and str(error):
        return (Text(str(error)),)
    return (Text(f"The tool failed with {type(error).__name__}."),)


def content_of(value: object) -> Content:
    """What a tool returned, as blocks. Raises `ToolError` if that has no JSON form."""
    parts = value if isinstance(value, (list, tuple)) else [value]
    if any(isinstance(part, (Text, Image, Document)) for part in parts):
        return tuple(map(_block, parts))
    return (_block(value),)


def _block(value: object) -> Text | Image | Document:
    if isinstance(value, (Text, Image, Document)):
        return value
    if value is None or isinstance(value, str):
        return Text(value or "(no output)")  # some servers refuse an empty result
    try:
        # In two stages, because pydantic cannot write the half characters of a bad file name.
        plain = pydantic_core.to_jsonable_python(value, fallback=_as_plain_data)
        return Text(json.dumps(plain, ensure_ascii=False, separators=(",", ":")))
    except Exception as error:
        raise ToolError(
            f"The tool ran, but its result, of type {type(value).__name__}, has no JSON form."
        ) from error


def _as_plain_data(value: object) -> object:
    """Convert the arrays and numbers of NumPy and its like, and the structs of msgspec."""
    return value.tolist() if hasattr(value, "tolist") else msgspec.to_builtins(value)
