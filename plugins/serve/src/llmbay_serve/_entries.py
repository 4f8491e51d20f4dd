"""Read one entry of a client's history, or one tool, as middleware is to see it.

The kernel does the reading. What it does not know may still be good to a vendor of the client's
protocol, so it is kept in a form that any other protocol refuses by name.
"""

import contextlib
from typing import Any

import msgspec

from llmbay import (
    LLMError,
    Message,
    Opaque,
    ProviderState,
    Text,
    Tool,
    VendorTool,
    to_messages,
    to_tools,
)
from llmbay_llm_http import Forwarded

from ._access import refuse_misleading_names
from ._json import parse, rewritten
from ._originals import Original
from ._reach import Reach, reach_of, reach_of_entry
from ._refusal import Refusal
from ._signatures import is_signed_by_us

_ROLES = ("system", "developer", "user", "assistant", "tool")
_ESSENTIALS = ("role", "content", "type", "tool_call_id", "call_id", "output")
_CHECKED = {*_ESSENTIALS, "id", "text", "tool_calls", "arguments"}


def read_entry(protocol: str, text: bytes) -> tuple[Original, Reach]:
    entry = parse(text)
    if not isinstance(entry, dict):
        raise Refusal(400, "Each message must be a JSON object.")
    parts = entry.get("content")
    for holder in (entry, *(parts if isinstance(parts, list) else ())):
        if isinstance(holder, dict):
            refuse_misleading_names(holder, _CHECKED)
    reach = reach_of_entry(entry)
    if protocol != "responses":  # There, a type would have it read as something that it is not.
        entry.pop("type", None)
    entry.pop("blocks", None)  # That is the form of llmbay's saved messages.
    messages = tuple(_messages(entry, protocol))
    is_ours = any(map(is_signed_by_us, messages))
    return Original(messages, None if is_ours else (rewritten(text),)), reach


def _messages(entry: dict[str, Any], protocol: str) -> list[Message]:
    with contextlib.suppress(LLMError):
        return to_messages([entry])
    role = entry.get("role")
    if not (isinstance(role, str) or (role is None and protocol == "responses")):
        raise Refusal(400, "Each message needs a `role`.")
    if role is None and entry.get("type") != "function_call_output":
        return [Message("user", (_unknown(entry, protocol),))]
    known = _with_known_parts(entry, protocol, "assistant" if role == "assistant" else "user")
    with contextlib.suppress(LLMError):
        return to_messages([known])
    essentials = {name: known[name] for name in _ESSENTIALS if name in known}
    if role is not None and role not in _ROLES:
        essentials = {"role": "user", "content": known.get("content")}
    calls = {"tool_calls": known["tool_calls"]} if "tool_calls" in known else {}
    try:
        *first, last = to_messages([essentials | calls])
        essentials |= calls
    except LLMError:
        *first, last = to_messages([essentials])
    rest = {name: v for name, v in known.items() if v and essentials.get(name) != v}
    return [*first, last.replace(extra=_state(rest, protocol))]


def _with_known_parts(holder: dict[str, Any], protocol: str, role: str) -> dict[str, Any]:
    def known(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        if part.get("type") == "tool_result":
            return _with_known_parts(part, protocol, role)
        try:
            to_messages([{"role": role, "content": [part]}])
        except LLMError:
            if isinstance(text := part.get("text"), str):
                rest = {name: value for name, value in part.items() if name != "text"}
                return Text(text, extra=_state(rest, protocol))
            return _unknown(part, protocol)
        return part

    lists = [name for name in ("content", "output") if isinstance(holder.get(name), list)]
    return holder | {name: list(map(known, holder[name])) for name in lists}


def _unknown(fields: dict[str, Any], protocol: str) -> Opaque:
    return Opaque(_state({"type": "item_reference"} | fields, protocol), essential=True)


def _state(fields: dict[str, Any], protocol: str) -> ProviderState:
    return ProviderState(protocol, msgspec.json.encode(fields).decode())


def read_tools(text: bytes) -> tuple[list[Tool], Reach]:
    definitions = parse(text)
    if not (isinstance(definitions, list) and all(isinstance(d, dict) for d in definitions)):
        raise Refusal(400, "`tools` must be a list of objects.")
    tools: list[Tool] = []
    names: set[str] = set()
    written = msgspec.json.decode(rewritten(text), type=list[msgspec.Raw])
    for definition, own_form in zip(definitions, written, strict=True):
        try:
            [tool] = to_tools([definition])
        except LLMError as error:
            tool = UnreadTool(definition, str(error))
        if isinstance(tool, VendorTool) and tool.name in names:  # as two sets of one kind are
            tool.name = f"{tool.name} {len(tools)}"
        tool.memo[Forwarded] = own_form
        names.add(tool.name)
        tools.append(tool)
    return tools, reach_of(definitions)


class UnreadTool(VendorTool):
    """A definition that llmbay cannot use, which the client's own vendor may yet take."""

    def __init__(self, definition: dict[str, Any], fault: str) -> None:
        super().__init__(definition | {"type": str(definition.get("type") or "function")})
        self.fault = fault
