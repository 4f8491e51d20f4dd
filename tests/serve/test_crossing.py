"""Any protocol reaches any other, or is told what cannot be carried."""

from itertools import product

import pytest

from gateway_fixtures import PROTOCOLS, SCHEMA, question, tool_loop

SIGNATURES = {"responses": b'"encrypted-1"', "messages": b'"signed-1"'}


@pytest.mark.gateway
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("protocol", "onto"), list(product(PROTOCOLS, PROTOCOLS)))
def test_the_official_sdks_finish_a_tool_loop(gateway, upstream, protocol, onto, stream):
    upstream.answers("Let me see.", reasoning=["H", "m."], calls=[("weather", {"city": "Oslo"})])
    upstream.answers("It ", "rains.")

    assert tool_loop(gateway, protocol, f"{onto}/m", stream) == ({"city": "Oslo"}, "It rains.")

    second = upstream.requests[1].content
    assert all(said in second for said in (b"Let me see.", b"Oslo", b"Rain"))
    assert SIGNATURES.get(onto, b"") in second
    assert b"llmbay-1." not in second


def test_a_signature_returns_to_its_maker_and_to_nobody_else(gateway, upstream):
    upstream.answers("Well.", reasoning="Hm.").answers("Yes.")
    asked = question("messages", "responses")
    said = gateway.send("messages", asked).json["content"]
    asked["messages"] += [
        {"role": "assistant", "content": said},
        {"role": "user", "content": "So?"},
    ]

    gateway.send("messages", asked)
    gateway.send("messages", asked | {"model": "messages/m"})

    assert upstream.requests[1].body["input"][1]["encrypted_content"] == "encrypted-1"
    assert upstream.requests[2].body["messages"][1]["content"] == [
        {"type": "text", "text": "Well."}
    ]


@pytest.mark.parametrize(
    ("protocol", "onto", "fields", "named"),
    [
        ("chat", "messages", {"n": 2}, "`n`"),
        ("chat", "messages", {"enable_thinking": False}, "enable_thinking"),
        ("chat", "responses", {"web_search_options": {}}, "web_search_options"),
        ("chat", "messages", {"messages": [{"role": "user", "content": [{"type": "odd"}]}]}, "odd"),
        ("responses", "chat", {"previous_response_id": "resp_1"}, "previous_response_id"),
        ("responses", "messages", {"tools": [{"type": "web_search"}]}, "web_search"),
        ("messages", "chat", {"output_config": {"novel": 1}}, "output_config.novel"),
    ],
)
def test_what_cannot_be_carried_is_named(gateway, upstream, protocol, onto, fields, named):
    response = gateway.send(protocol, question(protocol, onto, **fields))

    assert (response.status, upstream.requests) == (400, [])
    assert named in response.message


def test_a_format_and_parameters_are_carried(gateway, upstream):
    upstream.answers('{"city": "Oslo"}')
    wanted = {"type": "json_schema", "json_schema": {"name": "x", "schema": SCHEMA, "strict": True}}
    fields = {"response_format": wanted, "max_tokens": 50, "n": 1, "frequency_penalty": 0}
    fields |= {"store": False, "logprobs": False, "top_logprobs": 0}

    gateway.send("chat", question("chat", "responses", **fields))
    gateway.send("chat", question("chat", "messages", response_format=wanted, stop="END"))

    first, second = (request.body for request in upstream.requests)
    assert first["text"]["format"] == {"type": "json_schema", **wanted["json_schema"]}
    assert first["max_output_tokens"] == 50
    assert second["output_config"]["format"]["schema"]["required"] == ["city"]
    assert second["stop_sequences"] == ["END"]


def test_a_call_is_passed_on_as_written_and_a_cut_one_not_at_all(gateway, upstream):
    asked = question("responses", "chat")
    upstream.answers(calls=[("unheard_of", '{"x": 1.10}')])
    whole = gateway.send("responses", asked).json
    upstream.answers("So", calls=[("weather", '{"city": "Os')], finish="length")
    cut = gateway.send("responses", asked).json

    assert (whole["output"][0]["name"], whole["output"][0]["arguments"]) == (
        "unheard_of",
        '{"x": 1.10}',
    )
    assert (cut["status"], [item["type"] for item in cut["output"]]) == ("incomplete", ["message"])
