"""The hooks. OpenTelemetry is not imported until the settings switch telemetry on."""

from functools import partial

lazy from opentelemetry.metrics import MeterProvider
lazy from opentelemetry.trace import TracerProvider

from llmbay import Host, Middleware, Record, Section, Settings, hookimpl

lazy from ._spans import Spans


class TelemetrySettings(Settings):
    enabled: bool | None = None
    """Left out, telemetry is on if the section says anything else."""
    content: bool = False
    """Also export prompts, answers, tool calls and the messages of errors."""


class Telemetry:
    """Reports to OpenTelemetry's global providers, unless it is given others."""

    name = "llm_telemetry"

    def __init__(
        self,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> None:
        self._providers = tracer_provider, meter_provider
        self._spans: Spans | None = None

    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("telemetry", TelemetrySettings)

    @hookimpl
    def llmbay_lifespan(self, host: Host) -> None:
        self._host = host

    @hookimpl
    def llmbay_middleware(self, settings: TelemetrySettings) -> list[Middleware]:
        if settings.enabled is False or not settings.model_fields_set:
            return []

        spans = self._spans = self._spans or Spans(*self._providers)
        call = partial(spans.call, self._host, settings.content)
        attempt = partial(spans.attempt, self._host)
        return [
            Middleware("telemetry", call, phase="observe", operations=["chat", "embed"]),
            Middleware("telemetry_attempt", attempt, phase="send", operations=["chat", "embed"]),
        ]

    @hookimpl
    def llmbay_record(self, record: Record) -> None:
        if self._spans:
            self._spans.note(record)
