"""A record: a row's own fields, then what came of it, then the fingerprint that ties the two."""

import hashlib
import re
from typing import Any

import msgspec
from pydantic_core import to_jsonable_python

from llmbay import ToolCall, Usage

from ._fields import Fields, plain_name
from ._many import Result

FORMAT = 1
FINGERPRINT = re.compile(r"v(?P<format>\d+)-(?P<row>[0-9a-f]{20})-(?P<options>[0-9a-f]{8})")
OUTCOME = (
    *("text", "output", "tool_calls", "finish_reason", "model"),
    *("input_tokens", "output_tokens", "cost", "cost_estimated", "error_code", "error"),
)
_RESERVED = {"row", *OUTCOME, "fingerprint"}


def row_digest(fields: Fields) -> str:
    filled = {plain_name(name): value for name, value in fields.items() if value not in (None, "")}
    return _digest(filled, 10)


def options_digest(options: object) -> str:
    return _digest(options, 4)


def _digest(value: object, size: int) -> str:
    return hashlib.blake2b(msgspec.json.encode(value, order="sorted"), digest_size=size).hexdigest()


def copied(fields: Fields) -> Fields:
    """The row's fields, with `input_` before a name that the outcome needs."""
    renamed = {}
    for written, value in fields.items():
        name = written
        while name in _RESERVED or (name != written and name in fields):
            name = f"input_{name}"
        renamed[name] = value
    return renamed


def make_record(
    number: int, fields: Fields, result: Result, cost: float | None, options: str
) -> Fields:
    record: Fields = {"row": number, **copied(fields), **dict.fromkeys(OUTCOME)}
    if reply := result.error.reply if result.error else result.reply:
        record.update(text=reply.text, finish_reason=reply.finish_reason, model=reply.model)
        record["output"] = to_jsonable_python(reply.output)
        record["tool_calls"] = list(map(_call, reply.tool_calls)) or None
    record["cost"] = cost
    if usage := _billed(result):
        record.update(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
        record["cost_estimated"] = usage.estimated or None
    if error := result.error:
        message = str(error).encode(errors="replace").decode()
        record.update(model=error.model, error_code=error.code, error=message)
    record["fingerprint"] = f"v{FORMAT}-{row_digest(fields)}-{options}"
    return record


def _billed(result: Result) -> Usage | None:
    """The sum over the row's attempts. None if one gave no count, or it failed before any ended."""
    usages = [attempt.usage for attempt in result.outcome.spent]
    if None in usages or (result.error and not usages):
        return None
    return sum(filter(None, usages), Usage(0, 0))


def _call(call: ToolCall) -> dict[str, Any]:
    checked = {"error": str(call.error)} if call.error else {"arguments": call.arguments}
    return {"id": call.id, "name": call.name, **checked}
