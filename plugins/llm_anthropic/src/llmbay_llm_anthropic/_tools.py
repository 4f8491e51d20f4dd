"""Write a request's tools and its output schema, within what Claude can enforce at once.

The limits hold for a whole request. A schema past them is shown to the model and not enforced,
and what comes back is checked against it all the same.
"""

from typing import Any

from msgspec import Raw
from msgspec.json import encode

from llmbay import LLMError, Output, Request, Tool, VendorTool, map_subschemas, sent_name
from llmbay_llm_http import (
    StrictRules,
    encoded,
    object_schema,
    strict_schema,
    tool_extras,
    tool_schema,
)

from ._settings import PROTOCOL

_RULES = StrictRules(optional_fields=True, recursion=False, bounds=())
_UNDERSTOOD = ("cache_control", "defer_loading", "eager_input_streaming")
_Size = tuple[float, float, float]
"""Strict tools, optional fields and unions."""
_LIMITS: _Size = (20, 24, 16)
_WIDER_LIMITS: _Size = (256, float("inf"), float("inf"))
_WITH_WIDER_LIMITS = ("claude-opus-5-6", "claude-sonnet-5-6")


class Schemas:
    """The schemas of one request. Those that are asked for first are enforced first."""

    def __init__(self, request: Request) -> None:
        is_wider = any(name in request.model_id for name in _WITH_WIDER_LIMITS)
        self._room: tuple[float, ...] = _WIDER_LIMITS if is_wider else _LIMITS

    def tools(self, tools: tuple[Tool, ...]) -> list[Raw]:
        return [
            enforced[0] if enforced and self._has_room(enforced[1]) else plain
            for plain, enforced in encoded(tools, PROTOCOL, _both_ways)
        ]

    def output(self, output: Output) -> dict[str, Any] | None:
        """The schema to enforce, or None if it has to be asked for in words."""
        if PROTOCOL not in output.memo:
            try:
                converted = strict_schema(output.schema, _RULES, "output=")
                output.memo[PROTOCOL] = converted, _size(converted, tools=0)
            except LLMError:
                output.memo[PROTOCOL] = None, None
        schema, size = output.memo[PROTOCOL]
        return schema if schema and self._has_room(size) else None

    def _has_room(self, size: _Size) -> bool:
        left = tuple(room - used for room, used in zip(self._room, size, strict=True))
        if min(left) >= 0:
            self._room = left
        return min(left) >= 0


def has_cache_mark(tool: Tool) -> bool:
    if isinstance(tool, VendorTool):
        return bool(tool.definition.get("cache_control"))
    return bool(tool.extras) and "cache_control" in tool_extras(tool, "messages", _UNDERSTOOD)


def _both_ways(tool: Tool) -> tuple[Raw, tuple[Raw, _Size] | None]:
    if isinstance(tool, VendorTool):
        return Raw(encode(tool.definition)), None
    fields: dict[str, Any] = {"name": sent_name(tool.name), "description": tool.description}
    fields["input_schema"] = object_schema(tool.parameters)
    fields |= tool_extras(tool, "messages", _UNDERSTOOD)
    if not tool.strict:
        return Raw(encode(fields)), None
    schema = tool_schema(tool, _RULES)
    enforced = Raw(encode(fields | {"input_schema": schema, "strict": True}))
    return Raw(encode(fields)), (enforced, _size(schema, tools=1))


def _size(schema: dict[str, Any], tools: int) -> _Size:
    optional = unions = 0
    pending = [schema]
    while pending:
        node = pending.pop()
        optional += len(node.get("properties", {}).keys() - set(node.get("required", ())))
        unions += "anyOf" in node or isinstance(node.get("type"), list)
        map_subschemas(node, pending.append)
    return tools, optional, unions
