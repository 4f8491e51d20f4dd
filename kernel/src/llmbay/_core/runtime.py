"""The one owner of a kernel's state. It starts and stops plugins, also after a fork."""

import os
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from .errors import PluginError, SettingsError
from .forks import reset_after_fork
from .generation import Generation
from .keys import Keys
from .live import Live, Reader
from .loops import PerLoop, Signal
from .plugins import Plugin, fail_closed, plugin_failure
from .sources import SettingsSource
from .status import Status

Load = Callable[[], tuple[list[Plugin], dict[str, str]]]
_MODEL_VARIABLE, _MODEL_PRIORITY = "LLMBAY_MODEL", 200


class Runtime:
    host: object
    """The view that plugins get."""

    def __init__(self, settings: Mapping[str, Any], load: Load) -> None:
        self.closed = self._starting = False
        self.live = Live(lambda: self.keys.take_stock())
        self.keys = Keys(self.live)
        self.per_loop = PerLoop()
        self.per_kernel: dict[object, Any] = {}
        self._settings, self._load = settings, load
        self._lifespans: dict[Plugin, ExitStack] = {}
        self._broken: dict[str, str] = {}
        self._entering: Plugin | None = None
        self._sources: dict[Plugin, list[SettingsSource]] = {}
        # Not the lock of `Live`: ending a lifespan waits for a watcher that may be publishing.
        self._lock = threading.RLock()
        reset_after_fork(self)

    def start(self) -> None:
        self._refuse_if_closed()  # `close` may hold the lock, and be waiting for this very thread
        with self._lock:
            self._refuse_if_closed()
            if self._starting and not self.live.begun:
                raise PluginError("There is no generation yet while plugins are starting.")
            if self.live.running or self._starting:
                return
            self._starting = True
            try:
                self.source("Kernel(settings=)", 0).publish(self._settings)
                self._read_environment()
                self._enter_all()
                self.live.begin(list(self._lifespans), self._broken)
            finally:
                self._starting = False
                if not self.live.running:
                    self._leave_all()

    def swap(self, old: Plugin | None, new: Plugin | None) -> None:
        with self._lock:
            self.start()
            ended = new
            try:
                if new:
                    self._enter(new)
                self.live.swap(old, new)
                ended = old
            finally:
                if ended:
                    self._remove(ended)

    def source(self, name: str, priority: int, reader: Reader | None = None) -> SettingsSource:
        source = SettingsSource(name, priority, self.live)
        if reader:
            self.live.readers[name] = reader
        if self._entering:
            self._sources.setdefault(self._entering, []).append(source)
        return source

    @property
    def generation(self) -> Generation:
        """The live generation. Asking for it starts the kernel."""
        self.started().live.look_at_sources()
        return self.live.generation

    def started(self) -> Runtime:
        if not self.live.running:
            self.start()
        return self

    def status(self) -> Status:
        generation, findings = self.generation, self.live.findings()
        findings.warnings += [fault for _, fault in [*self.keys.stranded.values()]]
        models = [model for model in self.live.written("model") if model]
        if os.environ.get(_MODEL_VARIABLE, "").strip() and any(m != models[0] for m in models):
            findings.warnings.append(f"{_MODEL_VARIABLE} overrides the `model` in the settings.")
        return Status.of(generation, findings)

    def reload(self) -> Status:
        for plugin in self.generation._parts:
            plugin.ask("llmbay_reload")
        self._read_environment()  # which also builds again the routes that follow a variable
        return self.status()

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self.live.pause()
            self.per_kernel.clear()
            self._leave_all()

    def after_fork(self) -> object:
        """Forget the parent's lifespans without ending them. The next use starts new ones."""
        inherited = self._lifespans, self.per_loop
        self._lifespans, self.per_loop, self.keys.changed = {}, PerLoop(), Signal()
        self._starting = False
        self._lock = threading.RLock()
        self.live.after_fork()
        return inherited

    def _refuse_if_closed(self) -> None:
        if self.closed:
            raise RuntimeError("This kernel is closed. Make a new one.")

    def _read_environment(self) -> None:
        model = os.environ.get(_MODEL_VARIABLE, "").strip()
        data = {"model": model} if model else {}

        def locate(path: tuple[object, ...]) -> str | None:
            return _MODEL_VARIABLE if path[0] in data else None

        self.source(_MODEL_VARIABLE, _MODEL_PRIORITY).publish(data, locate)

    def _enter_all(self) -> None:
        plugins = self.live.plugins
        if not self.live.begun:
            plugins, self._broken = self._load()
        for plugin in plugins:
            try:
                self._enter(plugin)
            except SettingsError:
                raise
            except Exception as error:
                failure = self._broken[plugin.name] = plugin_failure(error)
                fail_closed(
                    plugin.name,
                    failure,
                    is_middleware=plugin.is_middleware,
                    is_source=plugin in self._sources,
                )

    def _enter(self, plugin: Plugin) -> None:
        stack, self._entering = ExitStack(), plugin
        try:
            if (lifespan := plugin.ask("llmbay_lifespan", host=self.host)) is not None:
                stack.enter_context(lifespan)
        finally:
            self._entering = None
        self._lifespans[plugin] = stack

    def _remove(self, plugin: Plugin) -> None:
        with self._lifespans.pop(plugin, ExitStack()):
            sources = self._sources.pop(plugin, [])
        for source in sources:
            self.live.readers.pop(source.name, None)
            source.clear()

    def _leave_all(self) -> None:
        lifespans, self._lifespans = self._lifespans, {}
        with ExitStack() as all_of_them:
            for lifespan in lifespans.values():
                all_of_them.push(lifespan)
