"""The handle through which a source of settings publishes them."""

from collections.abc import Mapping
from typing import Any

import msgspec

from .layers import Layer, Locate, copied
from .live import Live
from .routes import Route
from .settings import FieldPath


class Preview(msgspec.Struct, frozen=True):
    refused: Mapping[str, str]
    """Each section that would be refused, with the reason."""
    routes: Mapping[str, Route]


class SettingsSource(msgspec.Struct, frozen=True):
    """One source's handle on the settings. A higher priority lies over a lower; code has 0."""

    name: str
    priority: int
    _live: Live

    def publish(
        self,
        data: Mapping[str, Any],
        locate: Locate | None = None,
        faults: Mapping[FieldPath, str] | None = None,
    ) -> None:
        """Make settings live. What is invalid is recorded, and keeps its last good value."""
        if not isinstance(data, Mapping):
            return self.refuse(f"{self.name}: expected sections by name, not {type(data).__name__}")
        self._live.publish(Layer(self.name, self.priority, copied(data), locate, faults or {}))

    def refuse(self, reason: str) -> None:
        """Report that the source cannot be read. At start-up, this makes the kernel raise."""
        self._live.refuse(self.name, reason)

    def clear(self) -> None:
        """Withdraw the source's settings, and its refusal."""
        self.publish({})

    def preview(
        self,
        data: Mapping[str, Any],
        locate: Locate | None = None,
        after: Mapping[str, Any] | None = None,
        faults: Mapping[FieldPath, str] | None = None,
    ) -> Preview:
        """What a process would make of `data`, at its start or `after` other data from here."""
        layers = [] if after is None else [Layer(self.name, self.priority, after)]
        layers.append(Layer(self.name, self.priority, data, locate, faults or {}))
        generation, findings = self._live.preview(layers)
        return Preview(findings.refused, generation.routes)
