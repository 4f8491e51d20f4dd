"""Start and stop plugins: at first use, when one is added or removed, and after a fork."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple

from ._errors import PluginError, SettingsError
from ._imports import importing
from ._live import Live
from ._plugins import Plugin, describe, load_installed, load_plugin

if TYPE_CHECKING:
    from ._host import Host


class Setup(NamedTuple):
    """The arguments that a kernel was made with."""

    settings: Mapping[str, Any] | None
    plugins: Sequence[object]
    discover: bool
    disable: Collection[str]
    home: str | os.PathLike[str] | None


class Lifecycle:
    def __init__(self, host: Host, live: Live, setup: Setup) -> None:
        self.running = False
        self._host, self._live, self._setup = host, live, setup
        self._starting = self.closed = False
        self._lifespans: dict[Plugin, ExitStack] = {}
        self._broken: dict[str, str] = {}
        # Not the lock of `Live`: ending a lifespan waits for a watcher that may be publishing.
        self._lock = threading.RLock()

    def start(self) -> None:
        with self._lock:
            if self.closed:
                raise RuntimeError("This kernel is closed. Make a new one.")
            if self._starting and self._live.generation is None:
                raise PluginError("There is no generation yet while plugins are starting.")
            if self.running or self._starting:
                return
            self._starting = True
            try:
                with importing():
                    self._enter_all()
                    self._live.begin(list(self._lifespans), self._broken)
                self.running = True
            finally:
                self._starting = False
                if not self.running:
                    self._leave_all()

    def swap(self, old: Plugin | None, new: Plugin | None) -> None:
        with self._lock:
            self.start()
            if new:
                self._enter(new)
            ended = new
            try:
                self._live.swap(old, new)
                ended = old
            finally:
                if ended:
                    self._lifespans.pop(ended).close()

    def close(self) -> None:
        with self._lock:
            self._live.pause()
            self.running, self.closed = False, True
            self._leave_all()

    def abandon(self) -> object:
        """Forget the parent's lifespans without ending them. The next use starts new ones."""
        inherited, self._lifespans = self._lifespans, {}
        self.running = self._starting = False
        self._lock, self._live.lock = threading.RLock(), threading.RLock()
        self._live.pause()
        return inherited

    def _load(self) -> list[Plugin]:
        plugins = [load_plugin(target) for target in self._setup.plugins]
        if self._setup.discover:
            installed, self._broken = load_installed(self._setup.disable, plugins)
            plugins += installed
        return sorted(plugins, key=lambda plugin: plugin.name)

    def _enter_all(self) -> None:
        for plugin in self._live.plugins or self._load():
            try:
                self._enter(plugin)
            except SettingsError:
                raise
            except Exception as error:
                self._broken[plugin.name] = describe(error)

    def _enter(self, plugin: Plugin) -> None:
        stack = ExitStack()
        if (lifespan := plugin.ask("llmbay_lifespan", host=self._host)) is not None:
            stack.enter_context(lifespan)
        self._lifespans[plugin] = stack

    def _leave_all(self) -> None:
        lifespans, self._lifespans = self._lifespans, {}
        with ExitStack() as all_of_them:
            for lifespan in lifespans.values():
                all_of_them.push(lifespan)
