"""Errors, silences and departures, as a client meets them."""

from itertools import product

import pytest

from gateway_fixtures import PROTOCOLS, question


@pytest.mark.parametrize(("protocol", "onto"), [("chat", "chat"), ("messages", "responses")])
def test_an_error_keeps_its_status_and_wait_but_not_the_key(gateway, upstream, protocol, onto):
    upstream.fails(429, "Slow down, sk-provider-secret.", code="tpm", headers={"retry-after": "7"})

    response = gateway.send(protocol, question(protocol, onto, stream=True))

    assert (response.status, response.headers["retry-after"]) == (429, "7")
    assert response.message == "Slow down, [key]."
    if protocol == "chat":
        assert response.json["error"]["code"] == "tpm"
    else:
        assert (response.json["type"], response.json["error"]["type"]) == (
            "error",
            "rate_limit_error",
        )


@pytest.mark.gateway
@pytest.mark.parametrize(("protocol", "onto"), list(product(PROTOCOLS, PROTOCOLS)))
def test_the_sdk_raises_for_a_stream_that_is_cut(gateway, upstream, protocol, onto):
    import anthropic
    import openai

    upstream.answers("Li", calls=[("weather", {"city": "Oslo"})], cut_after=2)
    seen = []
    with gateway.anthropic() if protocol == "messages" else gateway.openai() as client:
        api = client.chat.completions if protocol == "chat" else getattr(client, protocol)
        events = api.create(**question(protocol, onto), stream=True)
        with pytest.raises((openai.APIError, anthropic.APIError), match="before the answer"):
            seen.extend(map(str, events))

    assert ("'Li'" in "".join(seen), "weather" in "".join(seen)) == (True, False)


def test_a_silent_stream_is_kept_alive_and_then_fails_within(start_gateway, upstream):
    gateway = start_gateway(serve={"keep_alive": 0.02})
    upstream.answers("Lima", hold_after=0, cut_after=0)

    connection = gateway.open("responses", question("responses", stream=True))
    response = connection.getresponse()
    assert (response.status, response.readline()) == (200, b": keep-alive\n")
    upstream.release()

    assert b'event: error\ndata: {"message"' in response.read()
    connection.close()


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_closes_the_upstream(gateway, upstream, stream):
    upstream.answers("Li", "ma", hold_after=1)
    connection = gateway.open("chat", question("chat", stream=stream))
    upstream.wait_for_requests(1)

    connection.close()

    upstream.wait_for_abandoned()
    assert upstream.abandoned == 1


def test_a_malformed_request_is_a_400(gateway, upstream):
    bodies = [b"", b"[]", b'{"model":', b"\xff", b'{"x":' + b"[" * 100_000]
    for field, values in {
        "messages": [None, [], "Hi", [3], [{}], [{"role": "user", "content": 3}], [{"role": []}]],
        "model": [None, 3, ""],
        "stream": ["yes"],
        "tools": [{"a": 1}, [3]],
        "background": [True],
    }.items():
        bodies += [question("chat") | {field: value} for value in values]

    statuses = {str(body)[:120]: gateway.send("chat", body).status for body in bodies}

    assert statuses == dict.fromkeys(statuses, 400)
    assert not upstream.requests
