"""Read a tool as a vendor's SDK or an MCP server writes it."""

from collections.abc import Mapping
from typing import Any

import msgspec

from .._core.errors import LLMError
from .tool import Tool, VendorTool

_FORM_BY_SCHEMA_KEY = {"parameters": "responses", "input_schema": "messages", "inputSchema": "mcp"}
_BESIDE_NO_SCHEMA = {"cache_control", "defer_loading"}


def from_dict(item: Any) -> Tool:
    if isinstance(item, Mapping):
        kind = item.get("type") or "function"
        if kind == "function" or (kind == "custom" and "input_schema" in item):
            return _function(item)
        if isinstance(kind, str) and kind != "object":  # that would be a bare schema
            return VendorTool(_plain(item))
    raise _not_a_tool(item)


def _function(item: Mapping[str, Any]) -> Tool:
    fields = {key: value for key, value in item.items() if key != "type" and value is not None}
    outer = None
    if isinstance(inner := fields.pop("function", None), Mapping):
        outer, fields = fields, {key: value for key, value in inner.items() if value is not None}
    name, description = fields.pop("name", None), fields.pop("description", "")
    strict = bool(fields.pop("strict", False))
    key = next((key for key in _FORM_BY_SCHEMA_KEY if key in fields), None)
    # Without a schema, an unknown key is likely the schema under a wrong name.
    if not (isinstance(name, str) and isinstance(description, str)) or (
        key is None and fields.keys() - _BESIDE_NO_SCHEMA
    ):
        raise _not_a_tool(item)
    tool = Tool(name, description, fields.pop(key) if key else None, strict=strict)
    form = _FORM_BY_SCHEMA_KEY[key or "parameters"]
    if outer is not None:
        form, fields = "chat", outer | ({"function": fields} if fields else {})
    if fields:
        tool.extras = {form: _plain(fields)}
    return tool


def _plain(fields: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return msgspec.json.decode(msgspec.json.encode(dict(fields)), type=dict[str, Any])
    except TypeError, ValueError:
        raise _not_a_tool(fields) from None


def _not_a_tool(item: Any) -> LLMError:
    # A vendor's tool may hold a token, so only the keys are shown.
    shown = f"A dict with the keys {[*item]}" if isinstance(item, Mapping) else repr(item)
    return LLMError(
        f"{shown:.120} is not a tool. Pass a Tool, a typed function, or a dict of JSON with "
        "`name` and `parameters` or `input_schema`. A vendor's own tool that has no `type` goes "
        'in extra_body={"tools": [...]}.',
        code="invalid_request",
    )
