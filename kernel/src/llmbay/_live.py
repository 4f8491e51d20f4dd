"""Keep the live generation: rebuild it on each change, and report each fault once."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._errors import PluginError, SettingsError
from ._generation import Findings, Generation, build
from ._plugins import Plugin
from ._settings import Source


class Live:
    """Readers take `generation` without a lock; only writers queue."""

    def __init__(self, base: Mapping[str, Any], record: Callable[..., object]) -> None:
        self.generation: Generation | None = None
        self.plugins: Sequence[Plugin] = ()
        self.lock = threading.RLock()
        self._base = Source("code", base)
        self._record = record
        self._sources: dict[str, Source] = {}
        self._unreadable: dict[str, str] = {}
        self._findings = Findings()
        self._broken_plugins: Mapping[str, str] = {}
        self._reported: set[tuple[str, str]] = set()
        self._waiting: dict[str, Source] | None = {}

    def pause(self) -> None:
        """Hold back changes until `begin`.

        Telling observers of one would block while plugins start or stop, on the thread that
        the starting or stopping is waiting for.
        """
        with self.lock:
            self._waiting = {}

    def begin(self, plugins: Sequence[Plugin], broken: Mapping[str, str]) -> None:
        """Build the first generation. With no last good value to keep, any refusal raises."""
        with self.lock:
            waiting = self._waiting or {}
            if self.generation is None:
                _raise_for(self._unreadable)
                self._sources, waiting = waiting, {}
            generation, findings = build(plugins, self._ordered(self._sources), self.generation)
            if self.generation is None:
                _raise_for(findings.refused)
            self.plugins, self._broken_plugins, self._waiting = plugins, broken, None
            self._advance(generation, findings)
            for source in waiting.values():
                self.publish(source)

    def publish(self, source: Source) -> None:
        with self.lock:
            self._unreadable.pop(source.name, None)
            if self._waiting is not None:
                self._waiting[source.name] = source
                return
            sources = self._sources | {source.name: source}
            try:
                built = build(self.plugins, self._ordered(sources), self.generation)
            except (SettingsError, PluginError) as error:
                self.refuse(source.name, str(error))
            else:
                self._sources = sources
                self._advance(*built)

    def refuse(self, name: str, reason: str) -> None:
        with self.lock:
            self._unreadable[name] = reason
            if self._waiting is None:
                self._report()

    def check(self, source: Source) -> dict[str, str]:
        with self.lock:
            sources = self._ordered(self._sources | {source.name: source})
            try:
                return build(self.plugins, sources, self.generation)[1].refused
            except PluginError as error:
                raise SettingsError(str(error)) from None

    def swap(self, old: Plugin | None, new: Plugin | None) -> None:
        """Add, remove or replace a plugin. If that is refused it raises, and nothing changes."""
        with self.lock:
            plugins = [plugin for plugin in (*self.plugins, new) if plugin and plugin is not old]
            generation, findings = build(plugins, self._ordered(self._sources), self.generation)
            if new and new not in generation.shares:
                if new.section and new.section.name in findings.refused:
                    raise SettingsError(findings.refused[new.section.name])
                raise PluginError(
                    f"Plugin {new.name!r} failed: {findings.failed_plugins[new.name]}"
                )
            self.plugins = plugins
            self._advance(generation, findings)

    def findings(self) -> Findings:
        with self.lock:
            return Findings(
                self._unreadable | self._findings.refused,
                {**self._broken_plugins, **self._findings.failed_plugins},
                list(self._findings.warnings),
            )

    def _ordered(self, sources: Mapping[str, Source]) -> list[Source]:
        return [self._base, *(sources[name] for name in sorted(sources))]

    def _advance(self, generation: Generation, findings: Findings) -> None:
        self._findings = findings
        if generation != self.generation:
            self.generation = generation
            number = generation.number
            self._record("reload", f"Generation {number} is live.", generation=number)
        self._report()

    def _report(self) -> None:
        found = self.findings()
        current: dict[tuple[str, str], dict[str, str]] = {}
        for name, reason in found.refused.items():
            current["refused", f"{reason} (the last good value stays in use)"] = {"section": name}
        for name, reason in found.failed_plugins.items():
            current["plugin_failed", f"Plugin {name!r} failed: {reason}"] = {"plugin": name}
        current |= {("ignored", warning): {} for warning in found.warnings}
        earlier, self._reported = self._reported, set(current)
        for report, data in current.items():
            if report not in earlier:
                self._record(*report, level=logging.WARNING, **data)


def _raise_for(refusals: Mapping[str, str]) -> None:
    if refusals:
        raise SettingsError("\n".join(refusals.values()))
