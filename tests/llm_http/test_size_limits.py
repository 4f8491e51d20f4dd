from itertools import repeat

import pytest

import wire as w
from llmbay import LLMError, Tool
from llmbay_testing import Answer, Raw

MEGABYTE = "x" * 2**20


def endless(first, again, status=200):
    def writes():
        yield first
        yield from repeat(w.frame(again))

    return Raw(writes(), status)


@pytest.mark.parametrize(
    ("turn", "named"),
    [
        (endless(b"data: ", MEGABYTE.encode()), "event"),
        (endless(b"{", MEGABYTE.encode()), "event"),
        (endless(b"", f"data: {MEGABYTE}\n".encode()), "event"),
        (endless(b"", w.delta(content=MEGABYTE)), "reply"),
        (endless(b"", w.piece(MEGABYTE, "f", index=0)), "arguments"),
        (endless(b"", MEGABYTE.encode(), status=500), "HTTP 500"),
        (w.sse(b'data: {"usage": {"a": ' + b"[" * 100_000 + b"\n\n"), "nested"),
        (w.chat(w.piece('{"a":' + "[" * 70 + "]" * 70 + "}", "f")), "nested"),
    ],
)
def test_past_a_limit_the_call_ends_with_too_large(kernel, server, turn, named):
    server.plays(turn)
    with pytest.raises(LLMError, match=named) as caught:
        kernel.complete("Hi", model="chat/m", tools=[Tool("f")])
    assert caught.value.code == "too_large"


def test_a_large_request_arrives_whole(sent, server):
    prompt = "".join(map(str, range(600_000)))
    assert sent("chat/m", prompt)["messages"][0]["content"] == prompt
    assert "transfer-encoding" not in server.requests[0].headers


def test_a_ten_megabyte_argument_in_fragments_is_ordinary(kernel, server, protocol):
    fragments = ['{"text": "', *["x" * 2000] * 5000, '"}']
    server.plays(Answer(calls=[("f", fragments)]))
    reply = kernel.complete("Hi", model=f"{protocol}/m", tools=[Tool("f")])
    assert len(reply.tool_calls[0].arguments["text"]) == 10_000_000
