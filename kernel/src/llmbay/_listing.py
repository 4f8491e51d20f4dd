"""List a route's models: those that are known, and those that its endpoint names."""

import asyncio
import contextlib
import logging
from dataclasses import dataclass

from ._core.call import Endpoint
from ._core.errors import LLMError, RouteMoved
from ._core.facts import ModelFacts
from ._core.host import Host
from ._core.plugins import Hook
from ._core.routes import Route


@dataclass(frozen=True)
class ModelInfo:
    """One entry of `kernel.models()`."""

    model: str
    """`route/model-id`."""
    facts: ModelFacts
    listed: bool
    """The endpoint itself named it."""


async def list_models(host: Host, route_name: str | None, ask: bool) -> list[ModelInfo]:
    if route_name is not None:
        return await _of_route(host, route_name, ask)

    async def whatever_answers(name: str) -> list[ModelInfo]:
        try:
            return await _of_route(host, name, ask)
        except LLMError as error:
            level = logging.INFO if error.code == "missing_credential" else logging.WARNING
            message = f"Route {name!r} did not list its models: {error}"
            host.record("listing_failed", message, level=level, route=name, code=error.code)
            return await _of_route(host, name, ask=False)

    lists = await asyncio.gather(*map(whatever_answers, sorted(host.generation.routes)))
    return [info for found in lists for info in found]


async def _of_route(host: Host, name: str, ask: bool) -> list[ModelInfo]:
    generation = host.generation
    route = generation.route(f"{name}/*")
    listed: dict[str, ModelFacts] = {}
    if ask and (hook := generation._backends[name].hooks.get("llmbay_models")):
        try:
            listed = await _from_any_endpoint(host, route, hook)
        except RouteMoved:
            return await _of_route(host, name, ask)
    found = []
    for model_id in sorted({*(listed or route.models), *route.settings.models}):
        facts = route.facts(model_id).updated(listed.get(model_id))
        facts = facts.updated(route.settings.models.get(model_id))
        found.append(ModelInfo(f"{name}/{model_id}", facts, model_id in listed))
    return found


async def _from_any_endpoint(host: Host, route: Route, hook: Hook) -> dict[str, ModelFacts]:
    *earlier, last = route.endpoints
    for endpoint in earlier:
        with contextlib.suppress(LLMError):
            return await _from_endpoint(host, endpoint, hook)
    return await _from_endpoint(host, last, hook)


async def _from_endpoint(host: Host, route: Route, hook: Hook) -> dict[str, ModelFacts]:
    key = await host.key(route)
    try:
        listed: dict[str, ModelFacts] = await hook(endpoint=Endpoint(route, key, host))
    except Exception as error:
        safe = key.scrubbed(error) if key else error
        raise safe from safe.__cause__
    return listed
