"""Load plugins one by one, so that a broken one is reported and the others work."""

import inspect
from collections.abc import Collection, Iterable, Sequence
from importlib import metadata
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import Any

import pluggy

from .errors import PluginError
from .hooks import Hooks
from .operations import Operation
from .plugins import Hook, Plugin, fail_closed, plugin_failure
from .settings import Section

_MIDDLEWARE = "llmbay_middleware"
_ORDERED = ("llmbay_credential", "llmbay_endpoint")
_AWAITED = ("llmbay_credential", "llmbay_models")


class _Manager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        # A hook that lacks its decorator still counts; otherwise it would silently do nothing.
        named_as_hook = name.startswith("llmbay_") and inspect.isroutine(getattr(plugin, name))
        return super().parse_hookimpl_opts(plugin, name) or ({} if named_as_hook else None)


def load_plugin(target: object, name: str | None = None) -> Plugin:
    """Check a plugin's hooks. A class is instantiated, so that each kernel has its own state."""
    own_name = getattr(target, "name", None) or getattr(target, "__name__", type(target).__name__)
    name = str(name or own_name)
    instance = target() if isinstance(target, type) else target
    manager = _Manager("llmbay")
    manager.add_hookspecs(Hooks)
    try:
        manager.register(instance, name)
    except pluggy.PluginValidationError as error:
        raise _malformed(name, str(error)) from None
    hooks = {caller.name: _hook(name, caller) for caller in manager.get_hookcallers(instance) or ()}
    plugin = Plugin(name, instance, hooks)
    if not isinstance(section := plugin.ask("llmbay_settings"), Section | None):
        raise _malformed(name, "llmbay_settings must return Section(name, model).")
    return Plugin(name, instance, hooks, section, tuple(plugin.ask("llmbay_operations") or ()))


def _hook(plugin: str, caller: pluggy.HookCaller) -> Hook:
    name, (found, *others) = caller.name, caller.get_hookimpls()
    if others:
        raise _malformed(plugin, f"it has {name} twice. Merge the two.")
    if found.wrapper or found.hookwrapper:
        raise _malformed(plugin, f"{name} cannot be a wrapper. To wrap a call, write middleware.")
    if (found.tryfirst or found.trylast) and name not in _ORDERED:
        raise _malformed(plugin, f"tryfirst and trylast mean nothing for {name}. Remove them.")
    if caller.spec and name not in _AWAITED and inspect.iscoroutinefunction(found.function):
        raise _malformed(plugin, f"{name} is never awaited. Make it a plain function.")
    offered = caller.spec.argnames if caller.spec else ("call",)
    # pluggy would leave an argument that has a default at that default.
    names = (*found.argnames, *takewhile(offered.__contains__, found.kwargnames))
    rank = -1 if found.tryfirst else int(found.trylast)
    return Hook(plugin, found.function, names, rank, found.optionalhook)


def check_backend_hooks(plugin: Plugin, own: Sequence[Operation], others: Iterable[Plugin]) -> None:
    """Any further hook must answer an operation, of the kernel's `own` or of a plugin."""
    operations = [*own, *(added for other in others for added in other.operations)]
    known = sorted({operation.hook for operation in operations})
    answering = {name: hook for name, hook in plugin.hooks.items() if not hasattr(Hooks, name)}
    for name, hook in answering.items():
        if name not in known and not hook.optional:
            raise _malformed(
                plugin.name,
                f"{name} is not a hook. Correct its name, or install the plugin that adds it.",
            )
        if name in known and hook.argument_names not in ((), ("call",)):
            raise _malformed(plugin.name, f"{name} takes one argument, named call.")
    if "llmbay_routes" in plugin.hooks and not answering:
        raise _malformed(plugin.name, f"it has routes, but no {' or '.join(known)} to serve them.")


def load_all(
    given: Iterable[object], discover: bool, disable: Collection[str], own: Sequence[Operation]
) -> tuple[list[Plugin], dict[str, str]]:
    """The plugins, and why each installed one that is missing failed. A given one raises."""
    plugins, installed, failures = list(map(load_plugin, given)), [], {}
    disabled = set(map(_short, disable))
    already = {id(kind) for plugin in plugins for kind in (plugin.instance, type(plugin.instance))}
    for entry in metadata.entry_points(group="llmbay") if discover else ():
        target = None
        try:
            if _short(entry.name) not in disabled and id(target := entry.load()) not in already:
                installed.append(load_plugin(target, entry.name))
        except Exception as error:
            failures[entry.name] = plugin_failure(error)
            is_middleware = hasattr(target, _MIDDLEWARE) if target else _names_middleware(entry)
            fail_closed(entry.name, failures[entry.name], is_middleware=is_middleware)
    loaded = [*plugins, *installed]
    for plugin in plugins:
        check_backend_hooks(plugin, own, loaded)
    for plugin in installed:
        try:
            check_backend_hooks(plugin, own, loaded)
            plugins.append(plugin)
        except PluginError as error:
            failures[plugin.name] = plugin_failure(error)
            fail_closed(plugin.name, failures[plugin.name], is_middleware=plugin.is_middleware)
    return sorted(plugins, key=lambda plugin: plugin.name), failures


def _names_middleware(entry: metadata.EntryPoint) -> bool:
    """Of a plugin that cannot be imported, only its source can say whether it may be a guard."""
    spec = find_spec(entry.module.partition(".")[0])
    folders = spec.submodule_search_locations if spec else None
    files = [file for folder in folders or () for file in Path(folder).rglob("*.py")]
    files += [Path(spec.origin)] if spec and spec.origin else []
    return any(_MIDDLEWARE.encode() in file.read_bytes() for file in files if file.is_file())


def _malformed(plugin: str, fault: str) -> PluginError:
    return PluginError(f"Plugin {plugin!r} is malformed: {fault}")


def _short(name: str) -> str:
    return name.replace("-", "_").removeprefix("llmbay_").removeprefix("llm_")
