"""Write a Chat Completions request, in the dialect of the server that is to read it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, Literal

from msgspec import Raw
from msgspec.json import encode

from llmbay import (
    Call,
    Document,
    Event,
    Image,
    LLMError,
    Message,
    Reasoning,
    Request,
    Settings,
    Text,
    Tool,
    sent_name,
)

from ._chat_stream import PROTOCOL, ChatDecoder
from ._encoding import (
    call_id,
    encoded,
    json_body,
    object_arguments,
    own_state,
    ready_to_send,
    result_text,
    split_system,
)
from ._schemas import function_fields, schema_format
from ._streaming import Post, ask
from ._workarounds import adopt, is_adopted


class ChatDialect(Settings):
    """The ways in which servers that speak Chat Completions differ."""

    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    seed_field: Literal["seed", "random_seed"] = "seed"
    effort_field: Literal["reasoning_effort", "reasoning", "thinking", "enable_thinking"] = (
        "reasoning_effort"
    )
    stream_options: bool = True
    """Usage has to be asked for."""
    reasoning_field: Literal["reasoning_content", "reasoning"] | None = None
    """Where the server wants its reasoning back, if it does."""
    reasoning_filler: str | None = None
    """What to put there for a turn that has none."""
    empty_content: Literal[""] | None = None
    """The content of a turn that has only calls."""
    signature_filler: str | None = None
    """Gemini's thought signature for calls that another model made."""
    short_call_ids: bool = False


def stream_chat(call: Call, dialect: ChatDialect) -> AsyncIterator[Event]:
    return ask(call, lambda streams: _post(call, dialect, streams))


def _post(call: Call, dialect: ChatDialect, streams: bool) -> Post:
    def instead(refusal: LLMError) -> AsyncGenerator[Event, None] | None:
        if not (asks_for_usage and "stream_options" in str(refusal)):
            return None
        notice = (
            f"{request.model} refused stream_options, so its streams may come without usage. To "
            "stop asking, set `dialect: {stream_options: false}` on the route."
        )
        adopt(call, "stream_options", False, notice)
        return ask(call, lambda streams: _post(call, dialect, streams))

    request = call.request
    body = {"model": request.model_id, "stream": streams} | _parameters(request, dialect)
    asks_for_usage = (
        streams and dialect.stream_options and is_adopted(call, "stream_options") is not False
    )
    if asks_for_usage:
        body["stream_options"] = {"include_usage": True}
    if request.output and call.facts.json_schema is not False:
        body["response_format"] = {
            "type": "json_schema",
            "json_schema": schema_format(request.output),
        }
    elif request.output and call.facts.json_mode:
        body["response_format"] = {"type": "json_object"}
    if request.tools:
        body["tools"] = encoded(request.tools, PROTOCOL, _tool)
    body["messages"] = _messages(request, dialect)
    headers = request.params.extra_headers
    return Post("/chat/completions", json_body(body, request), ChatDecoder(), headers, instead)


def _parameters(request: Request, dialect: ChatDialect) -> dict[str, Any]:
    params = request.params
    fields: dict[str, Any] = {
        dialect.max_tokens_field: params.max_tokens,
        "temperature": params.temperature,
        "top_p": params.top_p,
        "stop": params.stop or None,
        dialect.seed_field: params.seed,
    }
    if request.tools:
        choice: Any = params.tool_choice
        if choice not in (None, "auto", "none", "required"):
            choice = {"type": "function", "function": {"name": sent_name(choice)}}
        fields |= {"tool_choice": choice, "parallel_tool_calls": params.parallel_tool_calls}
    if effort := params.reasoning_effort:
        on = effort != "none"
        spellings: dict[str, dict[str, Any]] = {
            "reasoning_effort": {"reasoning_effort": effort},
            "reasoning": {"reasoning": {"effort": effort}},
            "thinking": {"thinking": {"type": "enabled" if on else "disabled"}},
            "enable_thinking": {"enable_thinking": on},
        }
        fields |= spellings[dialect.effort_field]
        if on and dialect.effort_field == "thinking":
            fields["reasoning_effort"] = effort
    return {name: value for name, value in fields.items() if value is not None}


def _tool(tool: Tool) -> Raw:
    return Raw(encode({"type": "function", "function": function_fields(tool)}))


def _messages(request: Request, dialect: ChatDialect) -> list[Any]:
    system, turns = split_system(request.messages)
    entries: list[Any] = [{"role": "system", "content": system}] if system else []
    variant = f"{PROTOCOL} {request.model} {[*vars(dialect).values()]}"
    attachments: list[Any] = []
    for message, (own, attached) in zip(
        turns, encoded(turns, variant, lambda m: _message(m, request.model, dialect)), strict=True
    ):
        if attachments and message.role != "tool":
            entries.append({"role": "user", "content": attachments})
            attachments = []
        entries += own
        attachments += attached
    return [*entries, {"role": "user", "content": attachments}] if attachments else entries


def _message(message: Message, model: str, dialect: ChatDialect) -> tuple[list[Any], list[Any]]:
    """The message's entries, and the media of its results, which only a user turn can carry."""
    entries: list[dict[str, Any]] = []
    attachments: list[Any] = []
    blocks: Any = message.blocks
    if message.role == "assistant":
        entries.append(_assistant(message, model, dialect))
    elif message.role != "tool":
        plain = len(blocks) == 1 and type(blocks[0]) is Text
        content = blocks[0].text if plain else [_part(block) for block in blocks] or ""
        entries.append({"role": message.role, "content": content})
    else:
        for result in blocks:
            sent_id, text = call_id(result.call_id, dialect.short_call_ids), result_text(result)
            if media := [_part(block) for block in result.content if type(block) is not Text]:
                text = (
                    f"{text}\n(The files of this result follow in the next user message.)".lstrip()
                )
                attachments += [{"type": "text", "text": f"From tool call {sent_id}:"}, *media]
            entries.append({"role": "tool", "tool_call_id": sent_id, "content": text})
    return ready_to_send(entries, message), attachments


def _assistant(message: Message, model: str, dialect: ChatDialect) -> dict[str, Any]:
    is_maker, calls = message.model == model, []
    for call in message.tool_calls:
        function = {"name": sent_name(call.name), "arguments": object_arguments(call)}
        sent_id = call_id(call.id, dialect.short_call_ids)
        calls.append({"id": sent_id, "type": "function", "function": function})
        if extra := own_state(call.state, PROTOCOL, is_maker):
            calls[-1]["extra_content"] = extra
        elif dialect.signature_filler and len(calls) == 1:
            calls[0]["extra_content"] = {"google": {"thought_signature": dialect.signature_filler}}
    entry: dict[str, Any] = {"role": "assistant", "content": message.text}
    if calls:
        entry |= {"content": entry["content"] or dialect.empty_content, "tool_calls": calls}
    if dialect.reasoning_field:
        # Unsigned reasoning is good for any model of the route that made it.
        ours = (message.model or model).partition("/")[0] == model.partition("/")[0]
        if (thought := (ours and message.reasoning) or dialect.reasoning_filler) is not None:
            entry[dialect.reasoning_field] = thought
    for block in message.blocks:
        if type(block) is Reasoning and (details := own_state(block.state, PROTOCOL, is_maker)):
            entry["reasoning_details"] = details
    return entry


def _part(block: Text | Image | Document) -> dict[str, Any]:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    if isinstance(block, Image):
        return {"type": "image_url", "image_url": {"url": block.url}}
    if not block.is_inline:
        raise LLMError(
            "Chat Completions cannot take a document by URL. Download it and use Document.load.",
            code="unsupported",
        )
    return {
        "type": "file",
        "file": {"filename": block.name or "document.pdf", "file_data": block.url},
    }
