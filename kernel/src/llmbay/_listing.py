"""List a route's models: those that are known, and those that its endpoint names."""

from __future__ import annotations

import asyncio
import logging
from dataclasses import dataclass

from ._core.call import Endpoint
from ._core.errors import LLMError, RouteMoved
from ._core.host import Host
from ._core.routes import ModelFacts


@dataclass(frozen=True)
class ModelInfo:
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
            key = await host.key(route)
        except RouteMoved:
            return await _of_route(host, name, ask)
        try:
            listed = await hook(endpoint=Endpoint(route, key, host))
        except Exception as error:
            safe = key.scrubbed(error) if key else error
            raise safe from safe.__cause__
    found = []
    for model_id in sorted({*(listed or route.models), *route.settings.models}):
        facts = route.facts(model_id).updated(listed.get(model_id))
        facts = facts.updated(route.settings.models.get(model_id))
        found.append(ModelInfo(f"{name}/{model_id}", facts, model_id in listed))
    return found
