import asyncio
import json
import subprocess
import sys

import pytest
from opentelemetry import trace

from llmbay import AsyncKernel, Image, Kernel, LLMError, Message, Tool, Usage
from llmbay_llm_cache import Cache
from llmbay_llm_pools import Pools
from llmbay_llm_retry import Retry
from llmbay_testing import Answer


@pytest.fixture
def make(scripted_model, otel):
    def make(*plugins, kind=Kernel, **sections):
        settings = {"model": "scripted/m", "telemetry": {"enabled": True}} | sections
        return kind(settings, [scripted_model, otel.plugin, *plugins], discover=False)

    return make


def parents(otel):
    names = {span.context.span_id: span.name for span in otel.spans()}
    return {span.name: span.parent and names[span.parent.span_id] for span in otel.spans()}


def test_what_is_not_configured_is_not_even_imported():
    program = """
import sys
from llmbay import Kernel
from llmbay_testing import ScriptedModel
Kernel(plugins=[ScriptedModel()]).complete("Hi", model="scripted/m")
print(*{"opentelemetry", "sqlite3", "redis", "pyrate_limiter"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "\n"


def test_a_call_is_described_by_the_conventions(otel, scripted_server):
    scripted_server.answers("Li", "ma", usage=Usage(11, 7, cached_tokens=4), gap=0.02)
    routes = {"gateway": {"base_url": scripted_server.url + "/v1", "temperature": 0.5}}
    settings = {"openai": {"routes": routes}, "telemetry": {"enabled": True}}
    with Kernel(settings, [otel.plugin]) as kernel:
        kernel.complete("Capital?", model="gateway/house-7b", max_tokens=50)
    attempt, call = otel.spans()
    attributes = dict(call.attributes)
    first_chunk = attributes.pop("gen_ai.response.time_to_first_chunk")
    assert 0.02 <= first_chunk <= (call.end_time - call.start_time) / 1e9 - 0.001
    assert (call.name, call.kind) == ("chat house-7b", trace.SpanKind.CLIENT)
    assert attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "house-7b",
        "gen_ai.request.max_tokens": 50,
        "gen_ai.request.temperature": 0.5,
        "gen_ai.output.type": "text",
        "gen_ai.response.model": "house-7b",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 11,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.usage.cache_read.input_tokens": 4,
        "server.address": "127.0.0.1",
        "server.port": int(scripted_server.url.rpartition(":")[2]),
        "llmbay.route": "gateway",
        "llmbay.request_id": "req_1",
        "llmbay.attempts": 1,
        "llmbay.cached": False,
    }
    assert not [name for name in attempt.attributes if name.startswith("gen_ai.usage")]
    assert [point.value for point in otel.points("usage.input_tokens")] == [11]
    assert [point.sum for point in otel.points("operation.output_tokens")] == [7]
    assert [point.sum for point in otel.points("time_to_first_chunk")] == [first_chunk]
    assert [point.count for point in otel.points("duration")] == [1]


@pytest.mark.parametrize("style", ["blocking", "blocking in a running loop", "async"])
def test_spans_nest_under_the_callers_and_never_become_the_readers(
    make, otel, scripted_model, style
):
    def instrumented_backend(request):
        otel.tracer.start_span("POST").end()
        return Answer(["Li", "ma"])

    scripted_model.responds(instrumented_backend)
    kernel = make()

    def blocking():
        return [trace.get_current_span() for _ in kernel.stream("Hi")]

    async def in_a_loop():
        if style != "async":
            return blocking()
        return [trace.get_current_span() async for _ in kernel.aio.stream("Hi")]

    with otel.tracer.start_as_current_span("handler") as handler:
        seen = blocking() if style == "blocking" else asyncio.run(in_a_loop())
    assert seen == [handler] * 3
    assert parents(otel) == {
        "handler": None,
        "chat m": "handler",
        "attempt m": "chat m",
        "POST": "attempt m",
    }


async def test_streams_read_in_turn_keep_their_own_spans(make, otel, scripted_model, caplog):
    scripted_model.answers("Li", "ma")
    kernel = make(kind=AsyncKernel)
    streams = [kernel.stream("Hi", model=f"scripted/{name}") for name in "ab"]
    for stream in streams * 3:
        await asyncio.create_task(anext(stream))
    expected = {"chat a": None, "attempt a": "chat a", "chat b": None, "attempt b": "chat b"}
    assert parents(otel) == expected
    assert not caplog.records


def test_each_attempt_has_a_span_and_a_retried_failure_does_not_fail_the_call(
    make, otel, scripted_model
):
    scripted_model.fails("server", status=503).answers("ok")
    make(Retry, retry={"initial_delay": 0}).complete("Hi")
    failed, worked, call = otel.spans()
    assert [span.status.is_ok for span in (failed, worked, call)] == [False, True, True]
    assert failed.attributes["error.type"] == "server"
    assert failed.attributes["http.response.status_code"] == 503
    assert worked.attributes["llmbay.attempt"] == call.attributes["llmbay.attempts"] == 2
    assert [(e.name, e.attributes["code"]) for e in call.events] == [("llmbay.retry", "server")]


def test_a_failed_call_is_marked_and_its_tokens_count(make, otel, scripted_model):
    scripted_model.answers("not JSON")
    with pytest.raises(LLMError):
        make().complete("Hi", output=int)
    (call,), (duration,) = otel.spans("chat"), otel.points("duration")
    assert not call.status.is_ok
    assert call.attributes["error.type"] == duration.attributes["error.type"] == "invalid_output"
    assert call.attributes["gen_ai.usage.output_tokens"] == 7


def test_a_stream_that_is_left_ends_its_spans_without_an_error(make, otel, scripted_model):
    scripted_model.answers("Li", "ma", hold_after=1)
    with make().stream("Hi") as stream:
        next(stream)
    ended = [(span.attributes["llmbay.cancelled"], span.status.is_ok) for span in otel.spans()]
    assert ended == [(True, True)] * 2


def test_a_cache_hit_has_no_attempt_and_no_tokens(make, otel):
    kernel = make(Cache, cache={"mode": "on"})
    kernel.complete("Hi")
    kernel.complete("Hi")
    _, _, hit = otel.spans()
    assert hit.attributes["llmbay.cached"]
    assert "gen_ai.usage.input_tokens" not in hit.attributes
    assert [point.value for point in otel.points("usage.input_tokens")] == [11]


def test_no_text_is_exported_by_default_not_even_through_errors(make, otel, scripted_model):
    scripted_model.fails("server", "It choked on secret words.").answers(
        "secret", reasoning="secret"
    )
    kernel = make(Retry, retry={"initial_delay": 0})
    with pytest.raises(LLMError, match="secret"):
        kernel.complete("secret", system="secret", tools=[Tool("secret")], output=int)
    assert len(otel.spans()) == 3
    assert "secret" not in "".join(span.to_json() for span in otel.spans())


def test_content_is_exported_on_request_without_the_bytes_of_files(make, otel, scripted_model):
    scripted_model.answers("Wait", calls=[("look", {"at": "sky"})])
    prompt = Message.user("What is it?", Image.load(b"GIF89a"))
    make(telemetry={"content": True}).complete(prompt, tools=[Tool("look")])
    (call,) = otel.spans("chat")
    asked = [
        {"type": "text", "content": "What is it?"},
        {"type": "image", "mime_type": "image/gif"},
    ]
    answered = [
        {"type": "text", "content": "Wait"},
        {"type": "tool_call", "id": "call_1_0", "name": "look", "arguments": {"at": "sky"}},
    ]
    assert json.loads(call.attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": asked}
    ]
    assert json.loads(call.attributes["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": answered, "finish_reason": "tool_call"}
    ]


def test_it_is_switched_on_and_off_while_running(make, otel, change):
    kernel = make(telemetry=None)
    for enabled in (False, True, False):
        change(kernel, {"telemetry": {"enabled": enabled}})
        kernel.complete("Hi")
    assert len(otel.spans("chat")) == 1
    assert kernel.status().chain == {"call": [], "attempt": []}


def test_spans_name_the_server_that_was_asked_in_a_pool_or_at_a_calls_own_url(make, otel):
    endpoints = [{"base_url": f"http://127.0.0.1:{port}"} for port in (1, 2)]
    with make(Pools, scripted={"endpoints": endpoints}) as kernel:  # The model is in process.
        kernel.complete("Hi")
        kernel.complete("Hi")
        kernel.complete("Hi", base_url="http://127.0.0.1:3")
    assert [span.attributes["server.port"] for span in otel.spans()] == [1, 1, 2, 2, 3, 3]
