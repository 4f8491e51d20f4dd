"""What every protocol needs to write a request. The same input always gives the same bytes."""

import base64
import dataclasses
import hashlib
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import msgspec

from llmbay import (
    Block,
    Call,
    Document,
    Image,
    LLMError,
    Message,
    ProviderState,
    Request,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    deep_merge,
)

from ._pieces import Body, json_pieces

_HAS_MEDIA = "llmbay_llm_http has media"
_FIXED = ("model", "stream", "n", "messages", "input", "contents")
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_AN_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")


def encoded[Item: (Message, Tool), T](
    items: Iterable[Item], variant: Hashable, encode: Callable[[Item], T]
) -> list[T]:
    """`encode` of each item, remembered on it, since an agent sends its history at every step.

    `variant` holds all else that the result depends on.
    """
    results = []
    for item in items:
        result = item.memo.get(variant)
        if result is None:
            result = item.memo[variant] = encode(item)
        results.append(result)
    return results


def ready_to_send(parts: list[dict[str, Any]], message: Message) -> list[Any]:
    """A message's parts as JSON, unless it has media, of which that would be one more copy."""
    for block in message.blocks:
        for inner in block.content if type(block) is ToolResult else (block,):
            if isinstance(inner, (Image, Document)):
                message.memo[_HAS_MEDIA] = True
                return parts
    return [msgspec.Raw(msgspec.json.encode(part)) for part in parts]


def json_body(body: dict[str, Any], request: Request) -> Body:
    """`body` with `extra_body` laid over it. Objects are merged, and tools are added.

    One with media comes in pieces, which `Post` takes like bytes.
    """
    only = {"model": request.model_id, "n": 1, "stream": True}
    for name, value in request.params.extra_body.items():
        if name in _FIXED and value != only.get(name, body.get(name, value)):
            raise LLMError(
                f"extra_body cannot change {name!r}: a call gets one answer to its own messages "
                "from the model that it names, in the form that the route's `stream` says. "
                "Remove it.",
                code="invalid_request",
            )
        if name == "tools" and isinstance(value, list):
            value = [*body.get(name, ()), *value]
        body[name] = deep_merge(body.get(name), value)
    if body.get("stream") is False:
        body.pop("stream_options", None)  # refused where there is no stream
    for message in request.messages:
        if _HAS_MEDIA in message.memo:
            return json_pieces(body, to_json)
    return to_json(body)


def to_json(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        message = "A parameter holds half of a surrogate pair. Pass it through valid_unicode."
        raise LLMError(message, code="invalid_request") from None


def split_system(messages: Sequence[Message]) -> tuple[str, Sequence[Message]]:
    """The leading system messages as one text, as far as they are only text, and the rest."""
    texts: list[str] = []
    for position, message in enumerate(messages):
        if not _is_plain_system(message):
            return "\n\n".join(texts), messages[position:]
        texts += [block.text for block in message.blocks if type(block) is Text]
    return "\n\n".join(texts), ()


def _is_plain_system(message: Message) -> bool:
    return message.role == "system" and not message.name and is_plain_text(message.blocks)


def is_plain_text(blocks: Iterable[Block]) -> bool:
    """Whether a string says all that these blocks do."""
    return all(type(block) is Text and block.extra is None for block in blocks)


def own_state(state: ProviderState | None, protocol: str, is_maker: bool) -> Any:
    """A block's state, if it is going back to the model and the protocol that made it."""
    if state is None or not is_maker or state.protocol != protocol:
        return None
    return msgspec.json.decode(state.data)


def without_state(call: Call) -> Call | None:
    """The call as if another model had written its history, or None if that is so already.

    Signed or encrypted reasoning is refused by a route that has moved to another account.
    """
    request = call.request
    if not any(message.is_from(request.model) for message in request.messages):
        return None
    notice = f"{request.model} cannot read its earlier reasoning here, and goes on without it."
    call.host.record("reasoning_dropped", notice, model=request.model)
    foreign = tuple([message.replace(model=None, native=False) for message in request.messages])
    return dataclasses.replace(call, request=request.replace(messages=foreign))


def call_id(original: str, short: bool = False) -> str:
    """The id itself where every protocol takes it, else a hash. `short` is 9 alphanumerics."""
    if (_SHORT_ID if short else _PORTABLE_ID).fullmatch(original):
        return original
    digest = hashlib.sha256(original.encode(errors="surrogatepass")).digest()
    if short:
        return re.sub("[^A-Za-z0-9]", "", base64.b64encode(digest).decode())[:9]
    return f"call_{digest.hex()[:32]}"


def object_arguments(call: ToolCall) -> str:
    """The arguments as a JSON object even when the model wrote none, since servers parse them."""
    try:
        _AN_OBJECT.decode(call.raw)
    except msgspec.DecodeError, RecursionError:
        return msgspec.json.encode({"invalid_json": call.raw}).decode()
    return call.raw


def result_text(result: ToolResult) -> str:
    """For protocols with no error flag, where the text has to say it."""
    return f"Error: {result.text}" if result.is_error else result.text
