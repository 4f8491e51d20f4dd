import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from llmbay import Kernel
from llmbay_llm_telemetry import Telemetry


def test_spans_carry_the_tenant_and_a_cost_that_is_known(scripted_model):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    prices = {"models": {"m": {"price": {"input": 1, "output": 2}}}}
    settings = {"telemetry": {"enabled": True}, "scripted": prices}
    with Kernel(settings, [scripted_model, Telemetry(provider)]) as kernel:
        kernel.complete("Hi", model="scripted/m", tenant="acme")
        kernel.complete("Hi", model="scripted/unpriced")
    attempt, call, _, unpriced = (span.attributes for span in exporter.get_finished_spans())
    assert attempt["llmbay.tenant"] == call["llmbay.tenant"] == "acme"
    assert attempt["llmbay.usage.cost"] == call["llmbay.cost"] == pytest.approx(25e-6)
    assert not {"llmbay.cost", "llmbay.tenant"} & set(unpriced)
