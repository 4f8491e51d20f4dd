"""Collect commands from plugins one by one, so that a broken one is reported and the rest work."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, Protocol

import click
import pluggy

hookspec = pluggy.HookspecMarker("llmbay")
hookimpl = pluggy.HookimplMarker("llmbay")


class Hooks(Protocol):
    @hookspec
    def llmbay_commands(self) -> Iterable[click.Command]:
        """The plugin's commands. Groups of one name from different plugins are merged."""


class _Manager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        # As in the kernel, a hook that lacks its decorator still counts.
        undecorated: Any = {} if name == "llmbay_commands" else None
        return super().parse_hookimpl_opts(plugin, name) or undecorated


@dataclass
class Commands:
    by_name: dict[str, click.Command] = field(default_factory=dict)
    failed_plugins: dict[str, str] = field(default_factory=dict)


def load_commands(built_in: Iterable[click.Command]) -> Commands:
    """The first to use a name keeps it. Built-in commands load first, then plugins by name."""
    found = Commands(_merged({}, built_in))
    for entry in sorted(metadata.entry_points(group="llmbay.cli"), key=lambda entry: entry.name):
        try:
            found.by_name = _merged(found.by_name, _offered(entry))
        except Exception as error:
            found.failed_plugins[entry.name] = f"{type(error).__name__}: {error}"
    return found


def _offered(entry: metadata.EntryPoint) -> Iterable[click.Command]:
    target = entry.load()
    manager = _Manager("llmbay")
    manager.add_hookspecs(Hooks)
    manager.register(target() if isinstance(target, type) else target, entry.name)
    if not manager.hook.llmbay_commands.get_hookimpls():
        raise TypeError(f"{entry.value} does not define llmbay_commands()")
    return [command for commands in manager.hook.llmbay_commands() for command in commands]


def _merged(
    present: dict[str, click.Command], added: Iterable[click.Command]
) -> dict[str, click.Command]:
    """Return a new table, changing neither `present` nor a plugin's own group."""
    table = dict(present)
    for command in added:
        if not (isinstance(command, click.Command) and command.name):
            raise TypeError(f"llmbay_commands() gave {command!r}, not a named click.Command")
        first = table.get(command.name)
        if first is None:
            table[command.name] = command
        elif isinstance(first, click.Group) and isinstance(command, click.Group):
            if command.params:
                raise ValueError(f"the group {command.name!r} is shared, so it cannot add options")
            table[command.name] = group = copy.copy(first)
            group.commands = _merged(dict(first.commands), command.commands.values())
            group.help = first.help or command.help
        else:
            raise ValueError(f"the command {command.name!r} exists already; rename it")
    return table
