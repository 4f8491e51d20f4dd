"""A generation: validated sections, routes and middleware as one immutable value.

It is built to the side and published with one assignment, so nobody ever sees half of one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from ._credentials import CredentialSource, credential_sources
from ._errors import LLMError, PluginError
from ._middleware import Middleware, in_order
from ._plugins import Plugin, describe
from ._routes import Route
from ._sections import Sections
from ._settings import Source, nearest

T = TypeVar("T")


class _Share(msgspec.Struct, frozen=True):
    """What one plugin's settings amount to."""

    settings: Any
    routes: tuple[Route, ...]
    aliases: Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Generation:
    number: int = field(compare=False)
    model: str | None
    """The `model` setting."""
    shares: Mapping[Plugin, _Share] = field(repr=False)
    routes: Mapping[str, Route] = field(compare=False, repr=False)
    owners: Mapping[str, Plugin] = field(compare=False, repr=False)
    middleware: tuple[Middleware, ...] = field(compare=False, repr=False)
    credentials: tuple[CredentialSource, ...] = field(compare=False, repr=False)

    def section(self, name: str) -> Any:
        """A plugin's validated section, or None if no plugin has it."""
        for plugin, share in self.shares.items():
            if plugin.section and plugin.section.name == name:
                return share.settings
        return None

    def behind(self, model: str) -> tuple[str, ...]:
        """The models that may answer to a name: those of an alias such as a task, else itself."""
        aliases = (share.aliases for share in self.shares.values())
        return next((tuple(known[model]) for known in aliases if model in known), (model,))

    def route(self, model: str) -> Route:
        """The route of `route/model-id`."""
        name, _, model_id = model.partition("/")
        if model_id and name in self.routes:
            return self.routes[name]
        aliases = sorted(alias for share in self.shares.values() for alias in share.aliases)
        if similar := [alias for alias in aliases if alias.partition("/")[0] == name]:
            raise LLMError(
                f"{model!r} is not a model. Of {name}/ there are: {', '.join(similar[:20])}.",
                code="no_route",
            )
        fault = f"There is no route {name!r}" if model_id else f"{model!r} is not route/model-id"
        match = nearest(name, self.routes) if model_id else None
        names = ", ".join(sorted(self.routes)[:20]) or "none; install a provider plugin"
        advice = f"Did you mean {match!r}?" if match else f"The routes are: {names}."
        raise LLMError(f"{fault}. {advice}", code="no_route")


class Findings(msgspec.Struct):
    """What was wrong with the settings or plugins from which a generation was built."""

    refused: dict[str, str] = {}
    failed_plugins: dict[str, str] = {}
    warnings: list[str] = []


def build(
    plugins: Sequence[Plugin], sources: Sequence[Source], previous: Generation | None
) -> tuple[Generation, Findings]:
    """A refused section keeps its share of `previous`. A conflict raises."""
    plugins = sorted(plugins, key=lambda plugin: plugin.name)
    _claim("section", [(p.section.name, p, p) for p in plugins if p.section])
    sections = Sections([plugin.section for plugin in plugins if plugin.section], sources)
    findings = Findings(warnings=sections.warnings)
    shares: dict[Plugin, _Share] = {}
    for plugin in plugins:
        try:
            settings = sections.validate(plugin.section) if plugin.section else None
            routes = tuple(plugin.ask("llmbay_routes", settings=settings) or ())
            aliases = plugin.ask("llmbay_aliases", settings=settings) or {}
            shares[plugin] = _Share(settings, routes, aliases)
        except Exception as error:
            if plugin.section and isinstance(error, (ValueError, PluginError)):
                name = plugin.section.name
                findings.refused[name] = sections.explain(name, error)
            else:
                findings.failed_plugins[plugin.name] = describe(error)
            if previous and plugin in previous.shares:
                shares[plugin] = previous.shares[plugin]
    try:
        model = sections.model()
    except ValueError as error:
        findings.refused["model"] = sections.explain("model", error)
        model = previous.model if previous else None

    claims = [(route.name, p, route) for p, share in shares.items() for route in share.routes]
    table, owners = _claim("route", claims), {name: plugin for name, plugin, _ in claims}
    chain = in_order(_claim("middleware", _middleware(shares, table, findings)).values())
    number = previous.number + 1 if previous else 1
    sources_of_keys = credential_sources(shares)
    return Generation(number, model, shares, table, owners, chain, sources_of_keys), findings


def _middleware(
    shares: Mapping[Plugin, _Share], routes: Mapping[str, Route], findings: Findings
) -> list[tuple[str, Plugin, Middleware]]:
    claims = []
    for plugin, share in shares.items():
        try:
            offered = plugin.ask("llmbay_middleware", settings=share.settings, routes=routes)
            claims += [(item.name, plugin, item) for item in offered or ()]
        except Exception as error:
            findings.failed_plugins[plugin.name] = describe(error)
    return claims


def _claim(kind: str, claims: Iterable[tuple[str, Plugin, T]]) -> dict[str, T]:
    owners: dict[str, Plugin] = {}
    table = {}
    for name, plugin, value in claims:
        if name in owners:
            raise PluginError(
                f"The {kind} {name!r} is claimed by both {owners[name].name!r} and "
                f"{plugin.name!r}. Rename one, or disable one of the plugins."
            )
        owners[name], table[name] = plugin, value
    return table
