"""Digests of everything that can change an answer. Neither a prompt nor a key is stored."""

import hashlib
import json
from typing import Any

from llmbay import (
    BaseRequest,
    Block,
    Credential,
    Generation,
    Message,
    Params,
    Reasoning,
    Request,
    Route,
    Settings,
    ToolCall,
    Verbatim,
)


def request_digest(request: Request, generation: Generation) -> bytes:
    route = request.route
    facts = route.facts(request.model_id)
    described = [
        request.model,
        where_it_goes(request, generation),
        settings_that_count(route.settings.models.get(request.model_id), generation),
        (facts.json_schema, facts.json_mode),
        # To send no max_tokens is to ask for the model's limit.
        ({"max_tokens": facts.max_output} if facts.max_output else {}) | request.params.given(),
        [tool.identity for tool in request.tools],
        request.output and request.output.schema,
    ]
    if Verbatim in request.context:
        described.append("verbatim")
    digest = hashlib.sha256(json.dumps(described).encode())
    digest.update(b"".join(map(_message_digest, request.messages)))
    return digest.digest()


def account_digest(request: bytes, key: Credential | None) -> bytes:
    """Gateways give one model name different meanings for different keys.

    Salted by the request, so it differs in every row.
    """
    return (key or Credential("")).fingerprint(salt=request)[:16]


def where_it_goes(request: BaseRequest, generation: Generation) -> list[tuple[str, Any]]:
    """The route's settings, alike for all of a pool's endpoints and apart for each tenant."""
    route = request.route
    described = settings_that_count(route.settings, generation)
    if pool := pool_of(route):
        described = [field for field in described if field[0] != "base_url"]
        described.append(("endpoints", sorted({str(each.base_url) for each in pool.endpoints})))
    return [*described, ("tenant", request.tenant)] if request.tenant else described


def pool_of(route: Route) -> Route | None:
    return route.chosen_from if route.settings.endpoints and route.position is not None else None


def settings_that_count(settings: Params | None, generation: Generation) -> list[tuple[str, Any]]:
    """A field counts unless it is marked, so one that we do not know costs a miss at worst."""
    if settings is None:
        return []
    # Parameters and models count as they apply to the request.
    left_out: dict[str, Any] = dict.fromkeys(
        [*generation.neutral_fields(type(settings)), *Params.model_fields, "models"], True
    )
    for name, value in vars(settings).items():
        if name not in left_out and isinstance(value, Settings):
            left_out[name] = generation.neutral_fields(type(value))
    return sorted(settings.model_dump(mode="json", exclude=left_out, exclude_defaults=True).items())


def _message_digest(message: Message) -> bytes:
    digest: bytes | None = message.memo.get(_message_digest)
    if digest is None:
        counted = message
        if message.role == "assistant" and message.model is None:
            counted = message.replace(blocks=tuple(map(_content, message.blocks)), native=False)
        digest = message.memo[_message_digest] = hashlib.sha256(counted.to_json().encode()).digest()
    return digest


def _content(block: Block) -> Block:
    """A block of a caller's dict, without how it was spelt or signed."""
    if isinstance(block, Reasoning):
        return block.replace(given_as=None)
    return block.replace(state=None) if isinstance(block, ToolCall) else block
