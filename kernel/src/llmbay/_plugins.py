"""Load plugins one by one, so that a broken one is reported and the others work."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from importlib import metadata
from typing import Any

import msgspec
import pluggy

from ._errors import PluginError
from ._hookspecs import Hooks
from ._settings import Section


class Hook(msgspec.Struct, frozen=True):
    """One plugin's implementation of one hook.

    The kernel calls these itself, because pluggy would take any coroutine or generator for
    an answer, and would let one observer's exception silence the rest.
    """

    function: Callable[..., Any]
    argument_names: tuple[str, ...] = ()
    first: bool = False
    last: bool = False

    def __call__(self, **arguments: Any) -> Any:
        return self.function(*[arguments[name] for name in self.argument_names])


class Plugin(msgspec.Struct, frozen=True, eq=False):
    name: str
    instance: object
    hooks: Mapping[str, Hook]
    section: Section | None

    def ask(self, hook: str, **arguments: Any) -> Any:
        return self.hooks[hook](**arguments) if hook in self.hooks else None


class _Manager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        # A hook that lacks its decorator still counts; otherwise it would silently do nothing.
        named_as_hook = name.startswith("llmbay_") and inspect.isroutine(getattr(plugin, name))
        return super().parse_hookimpl_opts(plugin, name) or ({} if named_as_hook else None)


def load_plugin(target: object, name: str | None = None) -> Plugin:
    """Check a plugin's hooks. A class is instantiated, so that each kernel has its own state."""
    name = (
        name or getattr(target, "name", None) or getattr(target, "__name__", type(target).__name__)
    )
    instance = target() if isinstance(target, type) else target
    manager = _Manager("llmbay")
    manager.add_hookspecs(Hooks)
    try:
        manager.register(instance, name)
        manager.check_pending()
    except pluggy.PluginValidationError as error:
        raise PluginError(f"Plugin {name!r} is malformed: {error}") from None
    hooks = {
        caller.name: Hook(found.function, found.argnames, found.tryfirst, found.trylast)
        for caller in manager.get_hookcallers(instance) or ()
        for found in caller.get_hookimpls()
    }
    if "llmbay_routes" in hooks and "llmbay_stream" not in hooks:
        raise PluginError(f"Plugin {name!r} has llmbay_routes but no llmbay_stream to serve them.")
    section = hooks["llmbay_settings"]() if "llmbay_settings" in hooks else None
    if not isinstance(section, Section | None):
        raise PluginError(f"llmbay_settings of plugin {name!r} must return Section(name, model).")
    return Plugin(str(name), instance, hooks, section)


def load_installed(
    disable: Collection[str], given: Iterable[Plugin]
) -> tuple[list[Plugin], dict[str, str]]:
    """The plugins of the entry-point group, and for each that failed to load, the reason."""
    disabled = {_short(name) for name in disable}
    already = {
        kind for plugin in given for kind in (id(plugin.instance), id(type(plugin.instance)))
    }
    plugins, failures = [], {}
    for entry in metadata.entry_points(group="llmbay"):
        if _short(entry.name) not in disabled:
            try:
                if id(target := entry.load()) not in already:
                    plugins.append(load_plugin(target, entry.name))
            except Exception as error:
                failures[entry.name] = describe(error)
    return plugins, failures


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _short(name: str) -> str:
    return name.replace("-", "_").removeprefix("llmbay_").removeprefix("llm_")
