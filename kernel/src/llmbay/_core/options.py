"""Check the keyword arguments that calls of every operation take."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

import pydantic

from .errors import LLMError
from .host import Host
from .own import OwnEndpoint, to_own_endpoint
from .params import NO_PARAMS, Params
from .settings import faults

_LONGEST_TENANT = 200


def to_context(items: Iterable[object]) -> dict[type, Any]:
    return {kind: item for item in items for kind in type(item).__mro__[:-1]}


def to_deadline(timeout: object) -> float | None:
    if timeout is None:
        return None
    if isinstance(timeout, bool) or not isinstance(timeout, (int, float)) or not timeout > 0:
        raise LLMError("timeout= takes a number of seconds above 0, or None.", "invalid_request")
    return time.monotonic() + timeout


def to_tenant(tenant: object) -> str | None:
    if tenant is None:
        return None
    if not (
        isinstance(tenant, str) and 0 < len(tenant) <= _LONGEST_TENANT and tenant.isprintable()
    ):
        raise LLMError(
            f"tenant= takes a name of 1 to {_LONGEST_TENANT} printable characters, or None. Pass "
            "an ID as str(id).",
            code="invalid_request",
        )
    return str.__str__(tenant)


def take_own_endpoint(
    options: Any, host: Host, model: str, named: str | None
) -> OwnEndpoint | None:
    """Remove `api_key` and `base_url` from a call's options. `named` is its `model=`, if any."""
    key, base_url = options.pop("api_key", None), options.pop("base_url", None)
    if key is None and base_url is None:
        return None
    generation = host.generation
    own = to_own_endpoint(key, base_url, generation.behind(model) or (model,))
    first = generation._first_routes.get(named, own.route)
    if first != own.route and not (own.base_url or (own.key and own.key.origins)):
        raise LLMError(
            f"{named or 'The `model` setting'} has moved from route {first!r} to {own.route!r}, "
            "and the call's api_key= does not follow it. Nothing was sent. Pass "
            'model="route/model-id" with the key.',
            code="missing_credential",
        )
    return own


def to_params(given: Mapping[str, Any]) -> Params:
    try:
        return Params.model_validate(given) if given else NO_PARAMS
    except pydantic.ValidationError as error:
        path, message = faults(error)[0]
        raise LLMError(
            f"Parameter {'.'.join(map(str, path))}: {message.rstrip('.')} "
            "(a provider's own parameters go in extra_body).",
            code="invalid_request",
        ) from None
