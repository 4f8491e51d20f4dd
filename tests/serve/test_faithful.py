"""Onto its own protocol, a request and its answer pass as they were written."""

import json

import pytest

from gateway_fixtures import PROTOCOLS, TOOLS, question
from llmbay_llm_usage import totals

ODD = {
    "chat": {
        "messages": [
            {"role": "developer", "content": "Be brief.", "novel": 1},
            {"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "hologram"}]},
            {"role": "tool", "tool_call_id": "no such call!", "content": ""},
        ],
        "max_completion_tokens": 9,
        "reasoning_effort": "default",
        "tools": [{"type": "function", "function": {"name": "a.b", "parameters": {"type": 7}}}],
    },
    "responses": {
        "instructions": "Be brief.",
        "previous_response_id": "resp_1",
        "input": [
            {"type": "function_call_output", "call_id": "call_1", "output": "Rain"},
            {"type": "hologram", "depth": 3},
        ],
        "tools": [{"type": "web_search"}, {"type": "web_search", "novel": True}],
    },
    "messages": {
        "system": [{"type": "text", "text": "Be brief.", "novel": 1}],
        "messages": [
            {"role": "user", "content": "A"},
            {"role": "user", "content": [{"type": "x"}]},
        ],
        "thinking": {"type": "enabled", "budget_tokens": 1500},
        "tools": TOOLS["messages"],
    },
}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_request_arrives_with_nothing_lost_or_added(gateway, upstream, protocol):
    body = question(protocol, novel={"field": [1]}, stream=False) | ODD[protocol]
    header = "openai-beta" if protocol == "responses" else "anthropic-beta"

    response = gateway.send(protocol, body, headers={header: "new", "openai-project": "other"})

    [received] = upstream.requests
    assert response.status == 200
    assert received.body == body | {"model": "m"}
    assert (received.key, received.headers[header]) == ("sk-provider-secret", "new")
    assert "openai-project" not in received.headers


def test_an_answer_arrives_as_the_server_wrote_it(gateway, upstream):
    message = {"role": "assistant", "content": "<think>a</think>b", "images": [{"url": "x"}]}
    body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}], "novel": 1})
    upstream.sends(body.encode(), headers={"content-type": "application/json"})

    assert gateway.send("chat", question("chat")).text == body


def test_a_stream_keeps_unknown_events_and_only_the_usage_that_was_asked_for(gateway, upstream):
    chunks = [
        {"choices": [{"delta": {"content": "Li", "novel": 1}}]},
        {"choices": [], "moderation": "fine"},
        {"choices": [{"delta": {}, "finish_reason": "stop"}]},
        {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 2}},
    ]
    upstream.sends(*[f"data: {json.dumps(c)}\n\n".encode() for c in chunks], b"data: [DONE]\n\n")
    asked = question("chat", stream=True)

    assert gateway.send("chat", asked).events == chunks[:3]
    assert (
        gateway.send("chat", asked | {"stream_options": {"include_usage": True}}).events == chunks
    )
    assert totals(gateway.kernel)[0].output_tokens == 4


def test_a_key_given_twice_is_sent_as_it_was_read(gateway, upstream):
    entry = b'{"role":"user","content":"hidden","content":"seen \\ud83d"}'
    gateway.send("chat", b'{"model":"chat/m","messages":[%b]}' % entry)

    assert b"hidden" not in upstream.requests[0].content
    assert upstream.requests[0].body["messages"][0]["content"] == "seen \ufffd"


def test_defaults_from_the_settings_apply_where_the_client_is_silent(start_gateway, upstream):
    defaults = {"temperature": 0.2, "top_p": 0.5, "models": {"m": {"max_output": 500}}}
    gateway = start_gateway(openai={"routes": {"chat": defaults}})

    gateway.send("chat", question("chat", top_p=0.9))

    expected = question("chat", top_p=0.9, temperature=0.2, stream=False) | {"model": "m"}
    assert upstream.requests[0].body == expected


def test_a_clients_betas_join_the_routes(start_gateway, upstream):
    route = {"extra_headers": {"Anthropic-Beta": "ours,both"}}
    gateway = start_gateway(anthropic={"routes": {"messages": route}})

    gateway.send("messages", question("messages"), headers={"anthropic-beta": "both, theirs"})

    assert upstream.requests[0].headers["anthropic-beta"] == "ours,both,theirs"


def test_a_call_is_retried_and_fails_over_to_another_protocol(start_gateway, upstream):
    gateway = start_gateway(
        retry={"max_retries": 1, "initial_delay": 0},
        router={"tasks": {"any": {"models": ["chat/m", "messages/m"]}}},
    )
    upstream.fails(503, headers={"retry-after": "0"}).answers("Lima")
    again = gateway.send("chat", question("chat", stream=True))
    for _ in range(2):
        upstream.fails(503, headers={"retry-after": "0"})
    upstream.answers("Quito")
    other = gateway.send("chat", question("chat") | {"model": "task/any"})

    assert [c["choices"][0]["delta"].get("content") for c in again.events] == ["", "Lima", None]
    assert other.json["choices"][0]["message"]["content"] == "Quito"
    assert upstream.requests[-1].path.endswith("/messages")


@pytest.mark.parametrize("stream", [False, True])
def test_a_cached_answer_is_served(start_gateway, upstream, stream):
    gateway = start_gateway(cache={"mode": "on"})
    upstream.answers("Lima")

    texts = [gateway.send("chat", question("chat", stream=stream)).text for _ in range(2)]

    assert [text.count("Lima") for text in texts] == [1, 1]
    assert len(upstream.requests) == 1


def test_several_answers_come_from_the_server_even_with_the_cache_on(start_gateway, upstream):
    gateway = start_gateway(cache={"mode": "on"})

    statuses = [gateway.send("chat", question("chat", n=2)).status for _ in range(2)]

    assert (statuses, len(upstream.requests)) == ([200, 200], 2)


def test_a_history_arrives_whole_when_the_gateway_cannot_remember_all_of_it(gateway, upstream):
    history = [{"role": "user", "content": f"{n:04}" * 500_000} for n in range(18)]

    for part in (history[:9], history[9:], history[:9]):
        assert gateway.send("chat", question("chat", messages=part)).status == 200
        assert upstream.requests.pop().body["messages"] == part
