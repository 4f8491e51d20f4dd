import json

from pydantic import BaseModel

from llmbay import Kernel, Message, Usage
from llmbay_testing import Answer, ScriptedServer
from llmbay_tokens import Fitting


class City(BaseModel):
    name: str


def test_the_whole_chain_through_a_429_a_cut_stream_and_a_move(
    llmbay_home, scripted_server, otel, monkeypatch
):
    def point_at(server, key_name):
        route = {
            "base_url": server.url + "/v1",
            "api_key_env": key_name,
            "limits": {"concurrency": 1, "requests_per_minute": 6000, "tokens_per_minute": 10**7},
            "models": {
                "plain": {"schema": False},
                "able": {"schema": True, "context_window": 1000, "max_output": 100},
            },
        }
        settings = {
            "openai": {"routes": {"gateway": route}},
            "router": {"tasks": {"extract": {"models": ["gateway/plain", "gateway/able"]}}},
            "retry": {"initial_delay": 0},
            "cache": {"mode": "on"},
            "telemetry": {"enabled": True},
        }
        (llmbay_home / "settings.yaml").write_text(json.dumps(settings))

    def move_and_cut(request):
        point_at(new, "NEW_KEY")
        kernel.reload()
        return Answer(['{"name": ', '"Cusco"}'], cut_after=1)

    def ask():
        return kernel.complete(history, model="task/extract", output=City, context=[Fitting()])

    monkeypatch.setenv("OLD_KEY", "old-key")
    monkeypatch.setenv("NEW_KEY", "new-key")
    turn = [Message.user("Tell me of Peru. " * 30), Message.assistant("It is high. " * 30)]
    history = [*turn * 10, Message.user("Its largest city?")]
    old = scripted_server.fails(429, headers={"retry-after": "0.1"}).responds(move_and_cut)
    point_at(old, "OLD_KEY")
    with ScriptedServer() as new, Kernel(plugins=[otel.plugin]) as kernel:
        new.answers('{"city": "Lima"}', usage=Usage(700, 5))
        new.answers('{"name": "Lima"}', usage=Usage(750, 6))
        assert kernel.status().chain == {
            "call": ["telemetry", "router", "structured", "retry"],
            "attempt": ["fit", "cache", "limits", "telemetry_attempt"],
        }
        with otel.tracer.start_as_current_span("handler") as handler:
            reply = ask()
        attempts, (call,) = otel.spans("attempt"), otel.spans("chat")
        again = ask()

    failures = ["rate_limit", "truncated", "invalid_output"]
    assert (reply.output, reply.model) == (City(name="Lima"), "gateway/able")
    assert [attempt.code for attempt in reply.failed_attempts] == failures
    assert reply.usage == Usage(1450, 11)
    assert [record.kind for record in reply.records] == ["route", "fit"]

    assert [request.key for request in old.requests] == ["old-key"] * 2
    assert [request.key for request in new.requests] == ["new-key"] * 2
    assert old.requests[1].time - old.requests[0].time >= 0.1
    assert all(len(r.body["messages"]) < len(history) for r in (*old.requests, *new.requests))
    assert (again.output.name, again.cached, again.spent) == ("Lima", True, ())

    assert call.parent.span_id == handler.get_span_context().span_id
    assert {attempt.parent.span_id for attempt in attempts} == {call.context.span_id}
    assert [attempt.attributes.get("error.type") for attempt in attempts] == [*failures, None]
    reached = [f"http://127.0.0.1:{attempt.attributes['server.port']}" for attempt in attempts]
    assert reached == [old.url, old.url, new.url, new.url]
    events = [event.name.removeprefix("llmbay.") for event in call.events]
    assert [event for event in events if event != "token_drift"] == [
        *("route", "fit", "paused", "endpoint_down", "retry"),
        *("fit", "retry"),
        *("fit", "repair"),
        "fit",
    ]
    assert (call.name, call.status.is_ok) == ("chat able", True)
    assert call.attributes["gen_ai.usage.input_tokens"] == reply.usage.input_tokens
    assert call.attributes["gen_ai.usage.output_tokens"] == reply.usage.output_tokens
    assert [point.value for point in otel.points("usage.input_tokens")] == [1450]
    assert len(otel.spans("attempt")) == 4
