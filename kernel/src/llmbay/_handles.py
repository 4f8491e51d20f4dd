"""Handles for plugins and adapters that are added to a running kernel."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Callable, Iterable

from ._errors import PluginError
from ._events import Event
from ._lifecycle import Lifecycle
from ._plugins import Hook, Plugin
from ._request import Call
from ._routes import Route

Adapter = Callable[[Call], AsyncIterator[Event]]


class PluginHandle:
    def __init__(self, lifecycle: Lifecycle, plugin: Plugin) -> None:
        self._lifecycle, self._lock = lifecycle, threading.RLock()
        lifecycle.swap(None, plugin)
        self._plugin: Plugin | None = plugin

    def dispose(self) -> None:
        """Remove it. Streams in flight finish."""
        with self._lock:
            if self._plugin and not self._lifecycle.closed:
                self._lifecycle.swap(self._plugin, None)
            self._plugin = None


class AdapterHandle(PluginHandle):
    def __init__(
        self,
        lifecycle: Lifecycle,
        adapter: Adapter,
        routes: Iterable[Route | str],
        name: str | None,
    ) -> None:
        self._adapter = adapter
        self._name = name or str(getattr(adapter, "__name__", type(adapter).__name__))
        super().__init__(lifecycle, self._as_plugin(routes))

    def replace(self, routes: Iterable[Route | str]) -> None:
        """Swap all of the adapter's routes in one step. If that raises, the old ones stay."""
        with self._lock:
            if self._plugin is None:
                raise PluginError(f"Adapter {self._name!r} was disposed of. Register it again.")
            plugin = self._as_plugin(routes)
            self._lifecycle.swap(self._plugin, plugin)
            self._plugin = plugin

    def _as_plugin(self, given: Iterable[Route | str]) -> Plugin:
        given = [given] if isinstance(given, str) else given
        routes = [Route(route) if isinstance(route, str) else route for route in given]
        hooks = {
            "llmbay_routes": Hook(lambda: routes),
            "llmbay_stream": Hook(self._adapter, ("call",)),
        }
        return Plugin(self._name, self._adapter, hooks, None)
