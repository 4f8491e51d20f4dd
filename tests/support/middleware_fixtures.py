"""What the tests of the cache, limits and telemetry share."""

import threading
import time

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from llmbay_llm_telemetry import Telemetry
from llmbay_testing import Answer, Failure


@pytest.fixture
def change():
    """Make settings live, over those that the kernel was made with."""

    def change(kernel, settings):
        assert kernel.host.generation
        kernel.host.source("test", 1).publish(settings)
        assert not kernel.host.source("test", 1).preview(settings).refused

    return change


@pytest.fixture
def enforcing_server(scripted_server):
    """Make the server refuse what exceeds a bucket that holds one second's worth of requests."""

    def enforce(per_minute):
        per_second, lock = per_minute / 60, threading.Lock()
        level, as_of = per_second, time.monotonic()

        def decide(request):
            nonlocal level, as_of
            with lock:
                now = time.monotonic()
                level, as_of = min(per_second, level + (now - as_of) * per_second), now
                if level < 1:
                    return Failure(429, "Too many requests.", headers={"retry-after": "1"})
                level -= 1
            return Answer(["ok"])

        return scripted_server.responds(decide)

    return enforce


class Collector:
    """The real OpenTelemetry SDK, exporting to memory."""

    def __init__(self):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        traces = TracerProvider(shutdown_on_exit=False)
        traces.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracer = traces.get_tracer("application")
        self.plugin = Telemetry(traces, MeterProvider([self._reader], shutdown_on_exit=False))

    def spans(self, prefix=""):
        return [s for s in self._exporter.get_finished_spans() if s.name.startswith(prefix)]

    def points(self, name):
        (resource,) = self._reader.get_metrics_data().resource_metrics
        metrics = [metric for scope in resource.scope_metrics for metric in scope.metrics]
        wanted = f"gen_ai.client.inference.{name}"
        return [point for m in metrics if m.name == wanted for point in m.data.data_points]


@pytest.fixture
def otel():
    return Collector()
