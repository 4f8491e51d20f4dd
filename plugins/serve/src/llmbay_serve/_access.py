"""Decide which model a request is for, and whether its client may have what it asks."""

import re
from collections.abc import Container, Iterable
from fnmatch import fnmatchcase

from llmbay import Generation, LLMError

from ._clients import Client
from ._reach import Reach
from ._refusal import Refusal
from ._settings import ServeSettings

_LONGEST_NAME = 300
# Some protocols put the model in the URL, where these could lead to another path. And some proxies
# ask every model of a list with commas.
_MORE_THAN_A_NAME = re.compile(r"[,?#%\\\x00-\x1f]|(^|/)\.\.(/|$)")
_CHOOSES_ENDPOINT = {"base_url", "api_base", "api_key", "headers", "extra_headers", "user_config"}


def resolve(name: object, client: Client, generation: Generation, settings: ServeSettings) -> str:
    """The `route/model-id` or task that a request's `model` stands for."""
    if not isinstance(name, str) or not 0 < len(name) <= _LONGEST_NAME:
        raise Refusal(400, "`model` must be route/model-id, a task or an alias. See /v1/models.")
    if not may_use(client, name, settings):
        message = f"This key may not use {name!r}. /v1/models lists what it may use."
        raise Refusal(403, message, "model_not_allowed")
    model = settings.aliases.get(name, name)
    if model != name or generation.behind(model) != (model,):
        return model  # The settings name it.
    try:
        route = generation.route(model)
    except LLMError as error:
        advice = "See /v1/models." if client.name else str(error)
        raise Refusal(404, f"There is no model {name!r}. {advice}", "model_not_found") from None
    model_id = model.partition("/")[2]
    if route.loads_models and not is_listed(model, generation, settings):
        message = f"{name!r} is not listed under its route's `models`, so it is not loaded."
        raise Refusal(404, message, "model_not_found")
    if model_id not in route.settings.models and _MORE_THAN_A_NAME.search(model_id):
        raise Refusal(400, f"{name!r} holds characters that a model's name cannot.")
    return model


def is_listed(model: str, generation: Generation, settings: ServeSettings) -> bool:
    """Whether the settings name this `route/model-id` anywhere."""
    named = [generation.model, *settings.aliases.values()]
    named += [each for task in generation.aliases for each in generation.behind(task)]
    return model in named or model.partition("/")[2] in generation.route(model).settings.models


def may_use(client: Client, name: str, settings: ServeSettings) -> bool:
    return _is_allowed(client, name) or _is_allowed(client, settings.aliases.get(name, name))


def _is_allowed(client: Client, name: str) -> bool:
    if client.settings is None:
        return True
    # Only `*` is special in a pattern, since the names of models may hold brackets.
    patterns = (re.sub(r"[\[?]", r"[\g<0>]", pattern) for pattern in client.settings.models)
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def refuse_own_endpoint(fields: Iterable[str]) -> None:
    """The server behind a route may be a proxy that would obey these."""
    for name in fields:
        if name.casefold() in _CHOOSES_ENDPOINT:
            message = f"A request cannot choose its URL, key or headers. Remove `{name}`."
            raise Refusal(400, message)


def refuse_misleading_names(fields: Iterable[str], known: Container[str]) -> None:
    """Servers written in Go would take `Model` for `model`, behind the back of every check."""
    for name in fields:
        if (plain := name.casefold()) != name and plain in known:
            raise Refusal(400, f"`{name}` is no field. Write `{plain}`.")


def check_reach(
    reach: Reach, model: str, client: Client, generation: Generation, settings: ServeSettings
) -> None:
    if client.settings is None:
        return
    for kind, what in reach:
        if kind == "stored" and not client.settings.stored_state:
            raise Refusal(
                403,
                f"The request refers to what the vendor stores ({what}), which this key may not. "
                "Send the content itself, or have `stored_state: true` set for this client.",
                "stored_state_not_allowed",
            )
        if kind == "model" and not _may_name(client, what, generation.behind(model), settings):
            message = f"The request also names {what[:100]!r}, a model that this key may not use."
            raise Refusal(403, message, "model_not_allowed")


def _may_name(
    client: Client, model_id: str, asked: tuple[str, ...], settings: ServeSettings
) -> bool:
    """The vendor gets this name as it is, so an alias that is spelt like it allows nothing."""
    others = {f"{each.partition('/')[0]}/{model_id}" for each in asked} - {*asked}
    return not _MORE_THAN_A_NAME.search(model_id) and all(
        _is_allowed(client, other) and other not in settings.aliases for other in others
    )
