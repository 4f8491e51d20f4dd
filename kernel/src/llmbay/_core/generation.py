"""A generation: validated sections, routes and middleware as one immutable value.

It is built to the side and published with one assignment, so nobody ever sees half of one.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from .errors import LLMError, PluginError
from .fallbacks import Written, refuse_fallback
from .layers import Layer
from .middleware import Middleware, in_order
from .plugins import Hook, Plugin, plugin_failure
from .routes import Route
from .sections import Sections
from .settings import ANSWER_NEUTRAL, FieldError, Section, Settings, nearest

_ENVIRONMENT = Hook("environment", lambda name: os.environ.get(name), ("name",))


class _Part(msgspec.Struct, frozen=True):
    """What one plugin's settings amount to."""

    settings: Any = None
    routes: tuple[Route, ...] = ()
    aliases: Mapping[str, Sequence[str]] = {}
    written: Mapping[str, Written] = {}


class Owner(msgspec.Struct, frozen=True):
    """Where a route comes from."""

    plugin: str
    section: str | None
    has_settings: bool
    written_url: str | None = None
    """Its URL, if the settings give that and not a preset, a variable or a default."""


@dataclass(frozen=True)
class Generation:
    """Validated sections, routes and middleware as one immutable value."""

    number: int = field(compare=False)
    model: str | None
    """The `model` setting."""
    routes: Mapping[str, Route] = field(compare=False, repr=False)
    middleware: tuple[Middleware, ...] = field(compare=False, repr=False)
    _parts: Mapping[Plugin, _Part] = field(repr=False)
    _offered: Mapping[Plugin, Sequence[Middleware]] = field(compare=False, repr=False)
    _backends: Mapping[str, Plugin] = field(compare=False, repr=False)
    _written: Mapping[str, Written] = field(compare=False, repr=False)
    """For each name that a route has had, what was last written of it, in whichever section."""
    _earlier_routes: Mapping[str | None, str] = field(compare=False, repr=False)
    """What `_first_routes` was in the generation before."""

    @property
    def sections(self) -> list[Section]:
        return [plugin.section for plugin in self._parts if plugin.section]

    def section(self, name: str) -> Any:
        """A plugin's own validated section, or None if it is not installed."""
        return self._settings.get(name)

    def owner(self, route: str) -> Owner:
        plugin = self._backends[route]
        written = self._parts[plugin].written.get(route, Written())
        section = plugin.section.name if plugin.section else None
        return Owner(plugin.name, section, written.anything, written.base_url)

    @property
    def aliases(self) -> list[str]:
        """The names, such as tasks, that stand for models."""
        return sorted(alias for part in self._parts.values() for alias in part.aliases)

    def behind(self, model: str) -> tuple[str, ...]:
        """The models that may answer to a name: those of an alias such as a task, else itself."""
        aliases = (part.aliases for part in self._parts.values())
        return next((tuple(known[model]) for known in aliases if model in known), (model,))

    def route(self, model: str) -> Route:
        """The route of `route/model-id`."""
        name, _, model_id = model.partition("/")
        if model_id and name in self.routes:
            return self.routes[name]
        if similar := [alias for alias in self.aliases if alias.partition("/")[0] == name]:
            raise LLMError(
                f"{model!r} is not a model. Of {name}/ there are: {', '.join(similar[:20])}.",
                code="no_route",
            )
        fault = f"There is no route {name!r}" if model_id else f"{model!r} is not route/model-id"
        match = nearest(name, self.routes) if model_id else None
        names = ", ".join(sorted(self.routes)[:20]) or "none; install a provider plugin"
        advice = f"Did you mean {match!r}?" if match else f"The routes are: {names}."
        raise LLMError(f"{fault}. {advice}", code="no_route")

    def neutral_fields(self, model: type[Settings]) -> set[str]:
        """The fields of a route or a model that are marked `ANSWER_NEUTRAL`, plugins' included."""
        marks = {name: info.metadata for name, info in model.model_fields.items()}
        for section in self.sections:
            for name, kind in getattr(section, model._plugin_keys or "", {}).items():
                marks[name] = getattr(kind, "__metadata__", [])
        return {name for name, found in marks.items() if ANSWER_NEUTRAL in found}

    def _hooks(self, name: str, *built_in: Hook) -> list[Hook]:
        hooks = [plugin.hooks[name] for plugin in self._parts if name in plugin.hooks]
        return sorted([*built_in, *hooks], key=lambda hook: hook.rank)

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return {p.section.name: part.settings for p, part in self._parts.items() if p.section}

    def _steps(self, operation: str, stage: str) -> list[Callable[..., Any]]:
        """The `run` of each middleware that serves an operation at one stage, outermost first."""
        if (operation, stage) not in self._known_steps:
            self._known_steps[operation, stage] = [
                item.run
                for item in self.middleware
                if item.stage == stage and {operation, "*"}.intersection(item.operations)
            ]
        return self._known_steps[operation, stage]

    @cached_property
    def _known_steps(self) -> dict[tuple[str, str], list[Callable[..., Any]]]:
        return {}

    @cached_property
    def _first_routes(self) -> dict[str | None, str]:
        """The route to which each alias first led in this kernel. None is the `model` setting."""
        names: dict[str | None, str] = {None: self.model} if self.model else {}
        names |= {alias: alias for part in self._parts.values() for alias in part.aliases}
        now = {n: m.partition("/")[0] for n in names for m in self.behind(names[n])[:1]}
        return {**now, **self._earlier_routes}

    @cached_property
    def _key_sources(self) -> list[Hook]:
        return self._hooks("llmbay_credential", _ENVIRONMENT)

    @cached_property
    def _keys_see_requests(self) -> bool:
        return any("request" in source.argument_names for source in self._key_sources)

    @cached_property
    def _key_peeks(self) -> list[Hook]:
        """In the order of the sources, whether or not the peeks have ranks of their own."""
        peeks = {hook.plugin: hook for hook in self._hooks("llmbay_peek_credential", _ENVIRONMENT)}
        return [peeks[source.plugin] for source in self._key_sources if source.plugin in peeks]

    @cached_property
    def _endpoint_choosers(self) -> list[Hook]:
        return self._hooks("llmbay_endpoint")


class Findings(msgspec.Struct):
    """What was wrong with the settings or plugins from which a generation was built."""

    refused: dict[str, str] = {}
    failed_plugins: dict[str, str] = {}
    warnings: list[str] = []


def build(
    plugins: Iterable[Plugin], layers: Iterable[Layer], previous: Generation | None
) -> tuple[Generation, Findings]:
    """Whatever is refused or fails keeps the form that it has in `previous`. A conflict raises."""
    plugins = sorted(plugins, key=lambda plugin: plugin.name)
    taken = {p.section.name for p in plugins if p.section and not p.section.gives_way}
    plugins = [p for p in plugins if _default_name(p) not in taken]
    _claim("section", [(p.section.name, p, p) for p in plugins if p.section])
    _claim("operation", [(each.name, p, p) for p in plugins for each in p.operations])
    sections = Sections(
        [plugin.section for plugin in plugins if plugin.section],
        sorted(layers, key=lambda layer: (layer.priority, layer.name)),
    )
    findings = Findings(warnings=sections.warnings)
    parts = _parts(plugins, sections, previous._parts if previous else {}, findings)
    try:
        model = sections.model()
    except ValueError as error:
        findings.refused["model"] = sections.explain("model", error)
        model = previous.model if previous else None

    written = dict(previous._written if previous else {})
    claims = list(_route_claims(parts, written, findings))
    written |= {name: parts[p].written.get(name, Written()) for name, p, _ in claims}
    routes, backends = _claim("route", claims), {name: plugin for name, plugin, _ in claims}
    offered = _middleware(parts, routes, previous._offered if previous else {}, findings)
    chain = _claim("middleware", [(m.name, p, m) for p in offered for m in offered[p]])
    number = previous.number + 1 if previous else 1
    ordered, earlier = in_order(chain.values()), previous._first_routes if previous else {}
    generation = Generation(
        number, model, routes, ordered, parts, offered, backends, written, earlier
    )
    return generation, findings


def _parts(
    plugins: Iterable[Plugin], sections: Sections, kept: Mapping[Plugin, _Part], findings: Findings
) -> dict[Plugin, _Part]:
    parts = {}
    for plugin in plugins:
        section, earlier = plugin.section, kept.get(plugin, _Part())
        try:
            settings = sections.validate(section) if section else None
            routes = tuple(plugin.ask("llmbay_routes", settings=settings) or ())
            aliases = plugin.ask("llmbay_aliases", settings=settings) or {}
            written = sections.written(section.name, routes, earlier.written) if section else {}
            parts[plugin] = _Part(settings, routes, aliases, written)
        except Exception as error:
            failure = plugin_failure(error)
            if section and isinstance(error, (ValueError, PluginError)):
                findings.refused[section.name] = sections.explain(section.name, error)
            else:
                findings.failed_plugins[plugin.name] = failure
            if plugin in kept:
                parts[plugin] = earlier
    return parts


def _default_name(plugin: Plugin) -> str | None:
    return plugin.section.name if plugin.section and plugin.section.gives_way else None


def _route_claims(
    parts: Mapping[Plugin, _Part], before: Mapping[str, Written], findings: Findings
) -> Iterator[tuple[str, Plugin, Route]]:
    """All routes, less each default one that is outranked or that its name would fall back to."""
    for plugin, part in parts.items():
        for route in part.routes:
            if route.name == _default_name(plugin):
                now = part.written[route.name]
                others = (r.name for p in parts if p is not plugin for r in parts[p].routes)
                if not now.anything and route.name in others:
                    continue
                try:
                    refuse_fallback(route, before.get(route.name, Written()), now, ())
                except FieldError as error:
                    findings.warnings.append(f"{route.name}: {error}")
                    continue
            yield route.name, plugin, route


def _middleware(
    parts: Mapping[Plugin, _Part],
    routes: Mapping[str, Route],
    kept: Mapping[Plugin, Sequence[Middleware]],
    findings: Findings,
) -> dict[Plugin, Sequence[Middleware]]:
    offered: dict[Plugin, Sequence[Middleware]] = {}
    for plugin, part in parts.items():
        try:
            items = [
                *(plugin.ask("llmbay_middleware", settings=part.settings, routes=routes) or ())
            ]
            if not all(isinstance(item, Middleware) for item in items):
                raise TypeError("llmbay_middleware must return a list of Middleware")
            offered[plugin] = items
        except Exception as error:
            findings.failed_plugins[plugin.name] = plugin_failure(error)
            offered[plugin] = kept.get(plugin, ())
    return offered


def _claim[T](kind: str, claims: Iterable[tuple[str, Plugin, T]]) -> dict[str, T]:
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
