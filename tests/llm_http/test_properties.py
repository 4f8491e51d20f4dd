"""Where the bytes of a response are cut, or where they end, never changes what is true."""

import json
import urllib.request

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmbay import LLMError, Tool
from llmbay_testing import Answer, Raw

TOOLS = [Tool("note")]
PATHS = {
    "chat": "completions",
    "responses": "responses",
    "anthropic": "messages",
    "gemini": "m:streamGenerateContent",
}
words = st.lists(st.text(min_size=1, max_size=6), min_size=1, max_size=3)
calls = st.lists(
    st.tuples(
        st.just("note"), st.dictionaries(st.text(max_size=3), st.text(max_size=3), max_size=2)
    ),
    max_size=2,
)


@pytest.fixture(params=PATHS)
def protocol(request):
    return request.param


@pytest.fixture
def body_of(server, protocol):
    def body_of(answer, stream=True):
        server.plays(answer)
        asked = json.dumps({"model": "m", "stream": stream}).encode()
        path = PATHS[protocol] if stream else PATHS[protocol].replace("streamG", "g")
        with urllib.request.urlopen(f"{server.url}/{path}", asked) as response:
            return response.read()

    return body_of


@pytest.fixture
def read(kernel, server, protocol):
    def read(writes, drop=False):
        server.plays(Raw(writes, drop=drop))
        reply = kernel.complete("Hi", model=f"{protocol}/m", tools=TOOLS)
        return (
            reply.text,
            reply.reasoning,
            [(call.name, call.arguments) for call in reply.tool_calls],
        )

    return read


@settings(max_examples=15)
@given(words, words, calls, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.data())
def test_any_cuts_give_the_same_reply(body_of, read, texts, thoughts, calls, line_end, data):
    body = body_of(Answer(texts, thoughts, calls)).replace(b"\n", line_end)
    cuts = sorted(data.draw(st.sets(st.integers(1, len(body) - 1), max_size=6)))
    pieces = [body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    writes = [write for piece in pieces for write in (piece, 0.001)]  # one read for each
    assert read(writes) == ("".join(texts), "".join(thoughts), calls)


def test_one_byte_at_a_time_gives_the_same_reply(body_of, read):
    body = b"\xef\xbb\xbf" + body_of(Answer(["满🌊"], usage=None)).replace(b"\n", b"\r\n")
    assert read([write for byte in body for write in (bytes([byte]), 0.0001)]) == ("满🌊", "", [])


def test_ending_at_any_byte_gives_an_error_or_the_whole_reply(body_of, read):
    call = ("note", {"n": 12})
    body, whole = body_of(Answer(["满", "潮"], calls=[call], usage=None)), []
    for end in range(len(body) + 1):
        try:
            outcome = read([body[:end]], drop=end % 50 == 1)
        except LLMError as error:
            outcome = error.code
        assert outcome in ("truncated", "empty_response", ("满潮", "", [call])), body[:end]
        whole += [end] * isinstance(outcome, tuple)
    assert len(body) - 20 < whole[0] <= whole[-1] == len(body)


def test_one_body_that_ends_at_any_byte_is_an_error(body_of, read):
    call = ("note", {"n": 12})
    body = body_of(Answer(["满"], calls=[call], usage=None), stream=False)
    assert read([body]) == ("满", "", [call])
    for end in range(len(body)):
        with pytest.raises(LLMError) as caught:
            read([body[:end]], drop=end % 50 == 1)
        assert caught.value.code in ("truncated", "empty_response"), body[:end]
