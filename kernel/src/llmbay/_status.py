"""What `kernel.status()` and `kernel.models()` return. Neither holds a secret."""

from __future__ import annotations

from dataclasses import dataclass

import msgspec

from ._generation import Findings, Generation
from ._routes import ModelFacts


class RouteStatus(msgspec.Struct, frozen=True):
    plugin: str
    base_url: str | None
    api_key_env: str | None


class Status(msgspec.Struct, frozen=True):
    generation: int
    model: str | None
    plugins: list[str]
    routes: dict[str, RouteStatus]
    chain: dict[str, list[str]]
    """For the `call` and `attempt` stages, the middleware from outermost to innermost."""
    refused: dict[str, str]
    """Each section, or whole source, that is on its last good value, with the reason."""
    failed_plugins: dict[str, str]
    warnings: list[str]

    @classmethod
    def of(cls, generation: Generation, findings: Findings) -> Status:
        routes = {
            name: RouteStatus(generation.owners[name].name, route.base_url, route.api_key_env)
            for name, route in sorted(generation.routes.items())
        }
        chain = {
            stage: [item.name for item in generation.middleware if item.stage == stage]
            for stage in ("call", "attempt")
        }
        plugins = [plugin.name for plugin in generation.shares]
        found = msgspec.structs.asdict(findings)
        return cls(generation.number, generation.model, plugins, routes, chain, **found)


@dataclass(frozen=True)
class ModelInfo:
    model: str
    """`route/model-id`."""
    facts: ModelFacts
    listed: bool
    """The endpoint itself named it."""
