"""What `kernel.status()` and `kernel.models()` return. Neither holds a secret."""

from __future__ import annotations

from dataclasses import dataclass

from ._generation import Findings, Generation
from ._routes import ModelFacts


@dataclass(frozen=True)
class RouteStatus:
    plugin: str
    base_url: str | None
    api_key_env: str | None


@dataclass(frozen=True)
class Status:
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
        return cls(generation.number, generation.model, plugins, routes, chain, **vars(findings))


@dataclass(frozen=True)
class ModelInfo:
    model: str
    """`route/model-id`."""
    facts: ModelFacts
    listed: bool
    """The endpoint itself named it."""
