"""OpenTelemetry spans and metrics for calls, by the GenAI semantic conventions."""

from ._plugin import Telemetry, TelemetrySettings

__all__ = ["Telemetry", "TelemetrySettings"]
