"""What `kernel.status()` returns. It holds no secret."""

from __future__ import annotations

import msgspec

from .generation import Findings, Generation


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
            name: RouteStatus(generation.owner(name).plugin, route.base_url, route.api_key_env)
            for name, route in sorted(generation.routes.items())
        }
        chain = {
            stage: [item.name for item in generation.middleware if item.stage == stage]
            for stage in ("call", "attempt")
        }
        plugins = [plugin.name for plugin in generation._parts]
        found = msgspec.structs.asdict(findings)
        return cls(generation.number, generation.model, plugins, routes, chain, **found)
