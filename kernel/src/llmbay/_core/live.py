"""Keep the live generation: rebuild it on each change, and report each fault once."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, Concatenate, Protocol

from .errors import PluginError, SettingsError
from .generation import Findings, Generation, build
from .layers import Layer, fields_of
from .plugins import Plugin, fail_closed, plugin_failure
from .results import Record

_LOOK_EVERY = 0.01  # seconds
_log = logging.getLogger("llmbay")


class Reader(Protocol):
    """For a source that hears of a save late. Calls and new keys must not get ahead of it."""

    def look(self) -> object:
        """Publish whatever is saved and ready, without waiting. It is asked often."""

    def is_current(self) -> bool:
        """Whether all that was saved has been published or refused. It must not block."""

    async def catch_up(self) -> None:
        """Return once that is so for every save made before this call."""


def _change[**P](
    method: Callable[Concatenate[Live, P], None],
) -> Callable[Concatenate[Live, P], None]:
    """Hold the lock, and tell observers only afterwards: one may make a call and wait for it."""

    @wraps(method)
    def locked(live: Live, /, *arguments: P.args, **keywords: P.kwargs) -> None:
        if (thread := threading.get_ident()) in live._untold:
            return method(live, *arguments, **keywords)
        try:
            live._untold[thread] = []
            with live.lock:
                method(live, *arguments, **keywords)
        finally:
            for tell in live._untold.pop(thread, ()):
                tell()

    return locked


class Live:
    """Readers take `generation` without a lock; only writers queue."""

    generation: Generation
    """It is there from `begin` on."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self.begun = self.running = False
        self.plugins: Sequence[Plugin] = ()
        self.readers: dict[str, Reader] = {}
        self.lock = threading.RLock()
        self._changed, self._next_look = changed, 0.0
        self._layers: dict[str, Layer] = {}
        self._unreadable: dict[str, str] = {}
        self._other_faults: dict[str, str] = {}
        self._findings = Findings()
        self._broken_plugins: Mapping[str, str] = {}
        self._reported: set[tuple[str, str]] = set()
        self._waiting: dict[str, Layer] | None = {}
        self._untold: dict[int, list[Callable[[], None]]] = {}
        """For each thread that is making a change, the records that wait for its end."""

    def after_fork(self) -> None:
        self.lock, self._untold = threading.RLock(), {}
        self.pause()

    def pause(self) -> None:
        """Hold back changes until `begin`, since plugins are not ready to be asked."""
        with self.lock:
            self._waiting, self.running = {}, False

    @_change
    def begin(self, plugins: Sequence[Plugin], broken: Mapping[str, str]) -> None:
        """Build the first generation. With no last good value to keep, any refusal raises."""
        waiting = self._waiting or {}
        if self.begun:  # a forked child
            built = build(plugins, self._layers.values(), self.generation)
        else:
            _raise_for(self._unreadable)
            self._layers, waiting = waiting, {}
            built = build(plugins, self._layers.values(), None)
            _raise_for(built[1].refused)
            for plugin in plugins:
                if failure := built[1].failed_plugins.get(plugin.name):
                    fail_closed(plugin.name, failure, is_middleware=plugin.is_middleware)
        self.plugins, self._broken_plugins, self._waiting = plugins, broken, None
        self._advance(*built)
        for layer in waiting.values():
            self.publish(layer)

    def look_at_sources(self) -> None:
        """Whoever uses the kernel finds a save for themselves, so that a watcher can be sparing."""
        now = time.monotonic()
        # A hook that asks for the generation in the midst of a change must not start another.
        if now > self._next_look and threading.get_ident() not in self._untold:
            self._next_look = now + _LOOK_EVERY
            for reader in [*self.readers.values()]:
                reader.look()

    @_change
    def publish(self, layer: Layer) -> None:
        if self._waiting is not None:
            self._unreadable.pop(layer.name, None)
            self._waiting[layer.name] = layer
            return
        layers = self._layers | {layer.name: layer}
        try:
            built = build(self.plugins, layers.values(), self.generation)
        except (SettingsError, PluginError) as error:
            self.refuse(layer.name, str(error))
        else:
            self._layers = layers
            self._advance(*built, mended=layer.name)

    @_change
    def refuse(self, source: str, reason: str) -> None:
        self._unreadable[source] = reason
        self.look_again()

    @_change
    def set_fault(self, name: str, reason: str | None) -> None:
        self._other_faults.pop(name, None)
        self._other_faults |= {name: reason} if reason else {}
        self.look_again()

    @_change
    def look_again(self) -> None:
        """Tell the kernel of a change, and report the faults that are new."""
        if self._waiting is None:
            self._changed()
            self._report()

    def preview(self, layers: Sequence[Layer]) -> tuple[Generation, Findings]:
        """What a new process would make of these forms of one layer, if they came in turn."""
        generation = None
        for layer in layers:
            together = self._layers | {layer.name: layer}
            try:
                generation, findings = build(self.plugins, together.values(), generation)
            except (SettingsError, PluginError) as error:
                if layer is layers[-1]:
                    raise SettingsError(str(error)) from None
        assert generation
        return generation, findings

    @_change
    def swap(self, old: Plugin | None = None, new: Plugin | None = None) -> None:
        """Add, remove or replace a plugin. If that is refused it raises, and nothing changes."""
        plugins = [plugin for plugin in (*self.plugins, new) if plugin and plugin is not old]
        generation, findings = build(plugins, self._layers.values(), self.generation)
        if new and new.section and new.section.name in findings.refused:
            raise SettingsError(findings.refused[new.section.name])
        if new and (failure := findings.failed_plugins.get(new.name)):
            raise PluginError(f"Plugin {new.name!r} failed: {failure}")
        self.plugins = plugins
        self._advance(generation, findings)

    def refusal(self, route: str) -> str | None:
        """Why the route may not be where the latest settings mean it to be."""
        with self.lock:
            owner, found = self.generation.owner(route), self._findings
            own = found.refused.get(owner.section or "") or found.failed_plugins.get(owner.plugin)
            return own or next(iter(self._unreadable.values()), None)

    def written(self, name: str) -> list[Any]:
        """What each source says of a top-level setting, also where another lies over it."""
        with self.lock:
            return [fields_of(layer.data).get(name) for layer in self._layers.values()]

    def findings(self) -> Findings:
        with self.lock:
            return Findings(
                self._other_faults | self._unreadable | self._findings.refused,
                {**self._broken_plugins, **self._findings.failed_plugins},
                list(self._findings.warnings),
            )

    def record(self, kind: str, message: str, *, level: int = logging.INFO, **data: Any) -> Record:
        record = Record(kind, message, data)
        if (untold := self._untold.get(threading.get_ident())) is None:
            self._tell(record, level)
        else:
            untold.append(partial(self._tell, record, level))
        return record

    def _tell(self, record: Record, level: int) -> None:
        _log.log(level, "%s", record.message)
        for plugin in self.plugins:
            try:
                plugin.ask("llmbay_record", record=record)
            except Exception as error:
                failure = plugin_failure(error)
                _log.exception("Plugin %r failed on observing a record: %s", plugin.name, failure)

    def _advance(self, generation: Generation, findings: Findings, mended: str = "") -> None:
        # Middleware is not compared, so a plugin that works again has to be looked for.
        recovered = self._findings.failed_plugins.keys() - findings.failed_plugins.keys()
        is_new = not self.begun or generation != self.generation or recovered
        if is_new:
            self.generation, self.begun = generation, True
        self._findings = findings
        self._unreadable.pop(mended, None)
        self.running = self._waiting is None
        self._changed()
        if is_new:
            number = generation.number
            self.record("reload", f"Generation {number} is live.", generation=number)
        self._report()

    def _report(self) -> None:
        found = self.findings()
        current: dict[tuple[str, str], dict[str, Any]] = {}
        for name, reason in found.refused.items():
            current["refused", f"{reason} (the last good value stays in use)"] = {"section": name}
        for name, reason in found.failed_plugins.items():
            current["plugin_failed", f"Plugin {name!r} failed: {reason}"] = {"plugin": name}
        current |= {("ignored", warning): {} for warning in found.warnings}
        earlier, self._reported = self._reported, set(current)
        for report, data in current.items():
            if report not in earlier:
                self.record(*report, level=logging.WARNING, **data)


def _raise_for(refusals: Mapping[str, str]) -> None:
    if refusals:
        raise SettingsError("\n".join(refusals.values()))
