"""Write a Chat Completions request, in the dialect of the server that is to read it."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal, get_args

from msgspec import Raw
from msgspec.json import encode

from llmbay import (
    ANSWER_NEUTRAL,
    Block,
    Call,
    Document,
    Event,
    Image,
    LLMError,
    Message,
    Opaque,
    Reasoning,
    Request,
    Settings,
    Text,
    Tool,
    ToolResult,
    VendorTool,
    deep_merge,
    essential_fields,
    extra_fields,
    openai_part,
    sent_name,
)

from ._chat_stream import PROTOCOL, ChatDecoder
from ._decoder import Decoder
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
from ._forwarded import Forwarded
from ._pieces import Body
from ._schemas import function_fields, may_constrain, schema_format, tool_extras
from ._streaming import Post, ask
from ._workarounds import adopt, is_adopted
lazy from ._forwarding import Taping, Writers, forwarded_body

Extension = Literal["cache_control", "prompt_cache_breakpoint", "reasoning", "document_url"]


class ChatDialect(Settings):
    """The ways in which servers that speak Chat Completions differ."""

    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """The name of `max_tokens`. OpenAI's own models get `max_completion_tokens` by default."""
    seed_field: Literal["seed", "random_seed"] = "seed"
    """The name of `seed`."""
    effort_field: Literal["reasoning_effort", "reasoning", "thinking", "enable_thinking"] = (
        "reasoning_effort"
    )
    """The field that carries `reasoning_effort`."""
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
    """The ids of tool calls are nine letters or digits."""
    document_part: Annotated[Literal["file", "document_url"], ANSWER_NEUTRAL] = "file"
    """The kind of part that holds a PDF."""
    extensions: Annotated[tuple[Extension, ...], ANSWER_NEUTRAL] = get_args(Extension)
    """What the server takes of a caller's dicts, beyond what every server does."""


def stream_chat(call: Call, dialect: ChatDialect) -> AsyncIterator[Event]:
    """Answer `call` over Chat Completions, in a server's dialect."""
    return ask(call, lambda streams: _post(call, dialect, streams))


def _post(call: Call, dialect: ChatDialect, streams: bool) -> Post:
    def instead(refusal: LLMError) -> AsyncGenerator[Event] | None:
        if not (asks_for_usage and "stream_options" in str(refusal)):
            return None
        notice = (
            f"{request.model} refused stream_options, so its streams may come without usage. To "
            "stop asking, set `dialect: {stream_options: false}` on the route."
        )
        adopt(call, "stream_options", False, notice)
        return ask(call, lambda streams: _post(call, dialect, streams))

    request = call.request
    asks_for_usage = (
        streams and dialect.stream_options and is_adopted(call, "stream_options") is not False
    )
    body: dict[str, Any] = {"model": request.model_id, "stream": streams}
    if asks_for_usage:
        body["stream_options"] = {"include_usage": True}
    content: Body
    decoder: Decoder
    if forwarded := Forwarded.onto_own_protocol(request):
        writers = Writers(
            lambda changed: _body(changed, dialect),
            lambda messages: _messages(request.replace(messages=messages), dialect),
        )
        # Usage is asked for whether or not the client wants it, since it is what a call costs.
        body = deep_merge(forwarded_body(call, forwarded, writers), body)
        if not streams:
            body.pop("stream_options", None)
        content, decoder = encode(body), Taping(ChatDecoder(takes_media=True), call, forwarded)
    else:
        content, decoder = json_body(body | _body(call, dialect), request), ChatDecoder()
    return Post("/chat/completions", content, decoder, request.params.extra_headers, instead)


def _body(call: Call, dialect: ChatDialect) -> dict[str, Any]:
    request = call.request
    body = _parameters(request, dialect)
    output = request.output if request.output and may_constrain(call) else None
    if output and call.facts.json_schema is not False:
        body["response_format"] = {
            "type": "json_schema",
            "json_schema": schema_format(output),
        }
    elif output and call.facts.json_mode:
        body["response_format"] = {"type": "json_object"}
    if request.tools:
        refs = call.facts.schema_refs is not False
        body["tools"] = encoded(request.tools, f"{PROTOCOL} {refs}", lambda t: _tool(t, refs))
    body["messages"] = _messages(request, dialect)
    return body


def _parameters(request: Request, dialect: ChatDialect) -> dict[str, Any]:
    params = request.params
    fields: dict[str, Any] = {
        dialect.max_tokens_field: params.max_tokens,
        "temperature": params.temperature,
        "top_p": params.top_p,
        "top_k": params.top_k,
        "frequency_penalty": params.frequency_penalty,
        "presence_penalty": params.presence_penalty,
        "user": params.user,
        "stop": params.stop or None,
        dialect.seed_field: params.seed,
        "logprobs": None if params.logprobs is None else True,
        "top_logprobs": params.logprobs or None,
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


def _tool(tool: Tool, refs: bool) -> Raw:
    if isinstance(tool, VendorTool):
        return Raw(encode(tool.definition))
    fields = {"type": "function", "function": function_fields(tool, refs)}
    return Raw(encode(deep_merge(fields, tool_extras(tool, "chat"))))


def _messages(request: Request, dialect: ChatDialect) -> list[Any]:
    system, turns = split_system(request.messages)
    entries: list[Any] = [{"role": "system", "content": system}] if system else []
    variant = _variant(request.model, *vars(dialect).values())
    attachments: list[Any] = []
    encodings = encoded(turns, variant, lambda m: _message(m, request.model, dialect))
    turn_begins = None
    for position, (own, attached, with_reasoning) in enumerate(encodings):
        if with_reasoning:
            # Some servers refuse the reasoning of turns that are over, and none needs it.
            turn_begins = _last_user_position(turns) if turn_begins is None else turn_begins
            own = with_reasoning if position > turn_begins else own
        if attachments and turns[position].role != "tool":
            entries.append({"role": "user", "content": attachments})
            attachments = []
        entries += own
        if attached:
            attachments += attached
    return [*entries, {"role": "user", "content": attachments}] if attachments else entries


@lru_cache
def _variant(*depends_on: object) -> str:
    """The same string each time, which every message of a history then finds by identity."""
    return f"{PROTOCOL} {depends_on}"


def _last_user_position(turns: Sequence[Message]) -> int:
    return max((at for at, message in enumerate(turns) if message.role == "user"), default=-1)


def _message(
    message: Message, model: str, dialect: ChatDialect
) -> tuple[list[Any], list[Any], list[Any] | None]:
    """The message's entries; the media of its results, which only a user turn can carry; and, if
    the caller gave reasoning with it, its entries with that."""
    blocks: Any = message.blocks
    if message.role == "tool":
        attachments: list[Any] = []
        results = [_result(result, dialect, attachments) for result in blocks]
        return ready_to_send(results, message), attachments, None
    if message.role == "assistant":
        entry = _assistant(message, model, dialect)
    else:
        parts = [_part(block, dialect) for block in blocks]
        plain = len(parts) == 1 and parts[0].keys() == {"type", "text"}
        entry = {"role": message.role, "content": parts[0]["text"] if plain else parts or ""}
    if message.name:
        entry["name"] = message.name
    entry |= extra_fields(message, PROTOCOL)
    reasoning = _given_reasoning(message, dialect) if message.role == "assistant" else None
    with_reasoning = ready_to_send([entry | reasoning], message) if reasoning else None
    return ready_to_send([entry], message), [], with_reasoning


def _given_reasoning(message: Message, dialect: ChatDialect) -> dict[str, str]:
    """Reasoning from a caller's dict, under the key that it had, for an unknown server."""
    if message.model or dialect.reasoning_field or "reasoning" not in dialect.extensions:
        return {}
    if not (unsigned := _unsigned_reasoning(message)):
        return {}
    return {unsigned[0].given_as or "reasoning_content": "".join([b.text for b in unsigned])}


def _unsigned_reasoning(message: Message) -> list[Reasoning]:
    return [block for block in message.blocks if type(block) is Reasoning and not block.state]


def _result(result: ToolResult, dialect: ChatDialect, attachments: list[Any]) -> dict[str, Any]:
    sent_id, text = call_id(result.call_id, dialect.short_call_ids), result_text(result)
    if media := [_part(block, dialect) for block in result.content if type(block) is not Text]:
        text = f"{text}\n(The files of this result follow in the next user message.)".lstrip()
        attachments += [{"type": "text", "text": f"From tool call {sent_id}:"}, *media]
    marked = [
        block
        for block in (*result.content, result)
        if block.extra and type(block) in (Text, ToolResult)
    ]
    content = _marked(text, marked, dialect) if marked else text
    return {"role": "tool", "tool_call_id": sent_id, "content": content}


def _marked(text: str, sources: Iterable[Block], dialect: ChatDialect) -> Any:
    """The text, as a part if a block that it was made of has a mark for the prompt cache."""
    marks: dict[str, Any] = {}
    for block in sources:
        if block.extra:
            marks |= extra_fields(block, PROTOCOL, dialect.extensions)
    return [{"type": "text", "text": text, **marks}] if marks and text else text


def _assistant(message: Message, model: str, dialect: ChatDialect) -> dict[str, Any]:
    takes_given = "reasoning" in dialect.extensions or dialect.signature_filler is not None
    is_maker, calls = message.model == model or (message.native and takes_given), []
    for call in message.tool_calls:
        function = {"name": sent_name(call.name), "arguments": object_arguments(call)}
        sent_id = call_id(call.id, dialect.short_call_ids)
        calls.append({"id": sent_id, "type": "function", "function": function})
        if extra := own_state(call.state, PROTOCOL, is_maker):
            calls[-1]["extra_content"] = extra
        elif dialect.signature_filler and len(calls) == 1:
            calls[0]["extra_content"] = {"google": {"thought_signature": dialect.signature_filler}}
    entry: dict[str, Any] = {
        "role": "assistant",
        "content": _marked(message.text, message.blocks, dialect),
    }
    if calls:
        entry |= {"content": entry["content"] or dialect.empty_content, "tool_calls": calls}
    if dialect.reasoning_field:
        # Unsigned reasoning is good for any model of the route that made it.
        ours = (message.model or model).partition("/")[0] == model.partition("/")[0]
        written = message.reasoning
        if message.native:
            written = "".join([block.text for block in _unsigned_reasoning(message)])
        if (thought := (ours and written) or dialect.reasoning_filler) is not None:
            entry[dialect.reasoning_field] = thought
    for block in message.blocks:
        if type(block) is Reasoning and (details := own_state(block.state, PROTOCOL, is_maker)):
            entry["reasoning_details"] = details
        elif type(block) is Opaque and block.essential:
            kind = essential_fields(block, PROTOCOL)["type"]
            raise LLMError(f"An assistant's message cannot hold {kind}.", code="unsupported")
    return entry


def _part(block: Text | Image | Document | Opaque, dialect: ChatDialect) -> dict[str, Any]:
    if isinstance(block, Document) and block.url and not block.is_text:
        given_as = block.given_as if "document_url" in dialect.extensions else None
        if "document_url" in (dialect.document_part, given_as):
            name = {"document_name": block.name} if block.name else {}
            extra = extra_fields(block, PROTOCOL, dialect.extensions)
            return {"type": "document_url", "document_url": block.url, **name, **extra}
        block = block.replace(given_as=given_as)
    return openai_part(block, dialect.extensions)
