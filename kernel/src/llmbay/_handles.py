"""Handles for plugins and adapters that are added to a running kernel."""

import threading
from collections.abc import AsyncIterator, Callable, Iterable

from ._core.call import Call
from ._core.errors import PluginError
from ._core.plugins import Hook, Plugin
from ._core.results import Event
from ._core.routes import Route
from ._core.runtime import Runtime

Adapter = Callable[[Call], AsyncIterator[Event]]


class PluginHandle:
    def __init__(self, runtime: Runtime, plugin: Plugin) -> None:
        self._runtime, self._lock = runtime, threading.RLock()
        runtime.swap(None, plugin)
        self._plugin: Plugin | None = plugin

    def dispose(self) -> None:
        """Remove it. Streams in flight finish."""
        with self._lock:
            if self._plugin and not self._runtime.closed:
                self._runtime.swap(self._plugin, None)
            self._plugin = None


class AdapterHandle(PluginHandle):
    def __init__(
        self,
        runtime: Runtime,
        adapter: Adapter,
        routes: Iterable[Route | str],
        name: str | None,
    ) -> None:
        self._adapter = adapter
        self._name = name or str(getattr(adapter, "__name__", type(adapter).__name__))
        super().__init__(runtime, self._as_plugin(routes))

    def replace(self, routes: Iterable[Route | str]) -> None:
        """Swap all of the adapter's routes in one step. If that raises, the old ones stay."""
        with self._lock:
            if self._plugin is None:
                raise PluginError(f"Adapter {self._name!r} was disposed of. Register it again.")
            plugin = self._as_plugin(routes)
            self._runtime.swap(self._plugin, plugin)
            self._plugin = plugin

    def _as_plugin(self, given: Iterable[Route | str]) -> Plugin:
        given = [given] if isinstance(given, str) else given
        routes = [Route(route) if isinstance(route, str) else route for route in given]
        hooks = {
            "llmbay_routes": Hook(self._name, lambda: routes),
            "llmbay_stream": Hook(self._name, self._adapter, ("call",)),
        }
        return Plugin(self._name, self._adapter, hooks)
