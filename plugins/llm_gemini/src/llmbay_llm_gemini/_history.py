"""Write a history as Gemini's contents. A signature goes back on its part, only to its maker."""

import mimetypes
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from msgspec import Raw
from msgspec.json import encode

from llmbay import (
    Block,
    Document,
    Image,
    LLMError,
    Message,
    Opaque,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    essential_fields,
    extra_fields,
    sent_name,
)
from llmbay_llm_http import call_id, encoded, object_arguments, own_state, ready_to_send

from ._stream import PROTOCOL, SIGNATURE

# Gemini 3 refuses a step whose first call has no signature. This is Google's word for a call that
# it did not make.
_UNSIGNED = "skip_thought_signature_validator"


class _Encoded(NamedTuple):
    parts: list[Any]
    """Of a tool's message, these are the attachments of its results."""
    calls: dict[str, dict[str, str]]
    """By id, the fields by which a result names the call."""
    results: dict[str, Raw]


def history(messages: Sequence[Message], model: str) -> tuple[list[Any], list[Any]]:
    """The parts of the leading system messages, and the turns. Neighbours of one role merge."""
    count = next((i for i, m in enumerate(messages) if m.role != "system"), len(messages))
    system = [part for message in messages[:count] for part in _parts(message, model)]
    messages = messages[count:]
    turns: list[dict[str, Any]] = []
    open_role = None
    calls: dict[str, dict[str, str]] = {}
    results: dict[str, Raw] = {}
    waiting: list[Any] = []
    encodings = encoded(messages, f"{PROTOCOL} {model}", lambda message: _encode(message, model))
    for message, encoding in zip(messages, encodings, strict=True):
        role = "model" if message.role == "assistant" else "user"
        calls |= encoding.calls
        results |= encoding.results
        waiting += encoding.parts
        if results and len(results) < len(calls):
            continue
        if results:
            # Results have a turn to themselves, in the order of the calls, by which older models
            # match them.
            answers = [{"functionResponse": {**calls[id], "response": results[id]}} for id in calls]
            turns.append({"role": "user", "parts": answers})
            open_role, calls, results = None, {}, {}
        if role == open_role:
            turns[-1]["parts"] += waiting
        elif waiting:
            turns.append({"role": role, "parts": waiting})
            open_role = role
        waiting = []
    if not messages:
        raise LLMError("Gemini needs more than a system message. Add a user's.", "invalid_request")
    if not turns or (turns[-1]["role"] == "model" and messages[-1].role != "assistant"):
        # Left out, it would have the model carry on its own last answer.
        raise LLMError("The last message is empty. Give it some text.", code="invalid_request")
    return system, turns


def _encode(message: Message, model: str) -> _Encoded:
    parts = _parts(message, model)
    if message.role == "system" and message.text:  # The protocol has no such role in a history.
        parts = [{"text": f"<system>{message.text}</system>"}]
    if first_call := next((part for part in parts if "functionCall" in part), None):
        first_call.setdefault(SIGNATURE, _UNSIGNED)
    calls = {call.id: _naming(call) for call in message.tool_calls}
    results = {
        block.call_id: Raw(encode({"error" if block.is_error else "output": block.text}))
        for block in message.blocks
        if isinstance(block, ToolResult)
    }
    return _Encoded(ready_to_send(parts, message), calls, results)


def _parts(message: Message, model: str) -> list[dict[str, Any]]:
    extra_fields(message, PROTOCOL)  # This protocol has none, so it only refuses another's.
    parts = []
    for block in message.blocks:
        if isinstance(block, ToolResult):
            parts += _attachments(block)
        elif part := _part(block, message.is_from(model)):
            parts.append(part)
    return parts


def _attachments(result: ToolResult) -> list[dict[str, Any]]:
    """Only some models take media inside a result, and all take it in the turn that follows."""
    extra_fields(result, PROTOCOL)
    written = [(block, _part(block, is_maker=False)) for block in result.content]
    media = [part for block, part in written if part and not isinstance(block, Text)]
    heading = {"text": f"Attached to the result of the call {call_id(result.call_id)}:"}
    return [heading, *media] if media else []


def _part(block: Block, is_maker: bool) -> dict[str, Any] | None:
    extra_fields(block, PROTOCOL)
    if isinstance(block, Document) and block.is_text:
        return {"text": block.as_prompt()}
    if isinstance(block, (Image, Document)):
        return _media(block)
    if isinstance(block, Opaque) and block.essential:
        return essential_fields(block, PROTOCOL)
    assert not isinstance(block, ToolResult)
    state: dict[str, Any] = own_state(block.state, PROTOCOL, is_maker) or {}
    if isinstance(block, Text):
        return {"text": block.text, **state} if block.text or state else None
    if isinstance(block, Reasoning):  # It is only a summary, so without a signature it is no use.
        return {"text": block.text, "thought": True, **state} if state else None
    if isinstance(block, ToolCall):
        match own_state(block.state, "chat", is_maker):
            case {"google": {"thought_signature": signature}}:  # from Google's Chat endpoint
                state = {SIGNATURE: signature}
        return {"functionCall": {**_naming(block), "args": Raw(object_arguments(block))}, **state}
    return state


def _naming(call: ToolCall) -> dict[str, str]:
    return {"id": call_id(call.id), "name": sent_name(call.name)}


def _media(block: Image | Document) -> dict[str, Any]:
    if block.is_inline:
        media_type, data = block.split()
        return {"inlineData": {"mimeType": media_type, "data": data}}
    uri = block.file_id or block.url
    guessed, _ = mimetypes.guess_type(block.name or urlsplit(uri).path)
    kind = "application/pdf" if isinstance(block, Document) else guessed
    return {"fileData": {"fileUri": uri, **({"mimeType": kind} if kind else {})}}
