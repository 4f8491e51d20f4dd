"""Digests of everything that can change an answer. Neither a prompt nor a key is stored."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from llmbay import Message, Params, Request, Secret

# Any other field of a route counts, so a setting that we do not know costs a miss at worst.
_LEFT_OUT = {
    *("api_key_env", "limits", "overflow_phrases", "price", "retry", "routes", "timeouts"),
    *("models", *Params.model_fields),  # these count as they apply to the request
}


def request_digest(request: Request) -> bytes:
    route = request.route
    facts = route.facts(request.model_id)
    described = [
        request.model,
        _fields(route.settings),
        _fields(route.settings.models.get(request.model_id)),
        (facts.json_schema, facts.json_mode),
        request.params.given(),
        [(tool.name, tool.description, tool.parameters, tool.strict) for tool in request.tools],
        request.output and request.output.schema,
    ]
    digest = hashlib.sha256(json.dumps(described).encode())
    digest.update(b"".join(map(_message_digest, request.messages)))
    return digest.digest()


def account_digest(request: bytes, key: Secret | None) -> bytes:
    """Gateways give one model name different meanings for different keys.

    Salted by the request, so it differs in every row.
    """
    return hashlib.sha256(request + (key.reveal().encode() if key else b"")).digest()[:16]


def _fields(settings: Params | None) -> list[tuple[str, Any]]:
    if settings is None:
        return []
    return sorted(
        settings.model_dump(mode="json", exclude=_LEFT_OUT, exclude_defaults=True).items()
    )


def _message_digest(message: Message) -> bytes:
    digest: bytes | None = message.memo.get(_message_digest)
    if digest is None:
        digest = message.memo[_message_digest] = hashlib.sha256(message.to_json().encode()).digest()
    return digest
