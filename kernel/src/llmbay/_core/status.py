"""What `kernel.status()` returns. It holds no secret."""

import msgspec

from .generation import Findings, Generation
from .routes import Route


class EndpointStatus(msgspec.Struct, frozen=True):
    base_url: str | None
    api_key_env: str | None
    trouble: str | None
    """Why calls pass it over, if they do."""


class RouteStatus(msgspec.Struct, frozen=True):
    plugin: str
    base_url: str | None
    api_key_env: str | None
    endpoints: list[EndpointStatus] = []
    """Those of a pool, whose first is also given above, or else the route's only one."""

    @classmethod
    def of(cls, generation: Generation, route: Route) -> RouteStatus:
        hooks, endpoints = generation._hooks("llmbay_endpoint_trouble"), []
        for each in route.endpoints:
            trouble = "; ".join(filter(None, (hook(route=each) for hook in hooks)))
            endpoints.append(EndpointStatus(each.base_url, each.api_key_env, trouble or None))
        plugin = generation.owner(route.name).plugin
        return cls(plugin, route.base_url, route.api_key_env, endpoints)


class Status(msgspec.Struct, frozen=True):
    """A kernel's live state. It holds no secret."""

    generation: int
    """Rises with each change that goes live."""
    model: str | None
    plugins: list[str]
    routes: dict[str, RouteStatus]
    chain: dict[str, list[str]]
    """For the `call` and `attempt` stages, the middleware from outermost to innermost."""
    refused: dict[str, str]
    """Each section, or whole source, that is on its last good value, with the reason."""
    failed_plugins: dict[str, str]
    """Each plugin that failed, with the reason."""
    warnings: list[str]

    @classmethod
    def of(cls, generation: Generation, findings: Findings) -> Status:
        routes = {
            name: RouteStatus.of(generation, route)
            for name, route in sorted(generation.routes.items())
        }
        chain = {
            stage: [item.name for item in generation.middleware if item.stage == stage]
            for stage in ("call", "attempt")
        }
        plugins = [plugin.name for plugin in generation._parts]
        found = msgspec.structs.asdict(findings)
        return cls(generation.number, generation.model, plugins, routes, chain, **found)
