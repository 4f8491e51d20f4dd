"""An answer that is written anew keeps its citations, log probabilities and way of ending."""

import json

import pytest

from gateway_fixtures import PROTOCOLS, question
from llmbay import Done, Middleware, Text, TextDelta

URL = "https://peru.example/lima"
SOURCE = {"url": URL, "title": "Lima", "start_index": 6, "end_index": 10}
TOKENS = [
    {"token": token, "logprob": -0.5, "bytes": list(spelt), "top_logprobs": []}
    for token, spelt in [
        ("It is ", b"It is "),
        ("Lima", b"Lima"),
        ("\\xc2", b"\xc2"),
        ("\\xb7", b"\xb7"),
    ]
]
TEXT = "It is Lima·"
LOCATION = {"type": "web_search_result_location", "url": URL, "title": "Lima"}
LOCATION |= {"cited_text": "Lima is the capital.", "encrypted_index": "sealed"}
SEARCH = [
    {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "Peru"}},
    {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": []},
]
PASSAGES = [
    {"type": "text", "text": "It is "},
    {"type": "text", "text": "Lima", "citations": [LOCATION]},
    {"type": "text", "text": "·"},
]
NOTES = {"chat": [{"type": "url_citation", "url_citation": SOURCE}]}
NOTES["responses"] = [{"type": "url_citation"} | SOURCE]
PART = {"type": "output_text", "text": TEXT, "annotations": NOTES["responses"], "logprobs": TOKENS}
CHOICE = {"finish_reason": "stop", "logprobs": {"content": TOKENS}}
BODIES = {
    "chat": {"choices": [CHOICE | {"message": {"content": TEXT, "annotations": NOTES["chat"]}}]},
    "responses": {
        "object": "response",
        "status": "completed",
        "output": [{"type": "message", "id": "msg_1", "role": "assistant", "content": [PART]}],
    },
    "messages": {
        "type": "message",
        "content": SEARCH + PASSAGES,
        "stop_reason": "stop_sequence",
        "stop_sequence": "END",
        "usage": {"input_tokens": 1, "output_tokens": 1},
    },
}


def answer_with_sources(upstream, protocol):
    body = json.dumps(BODIES[protocol]).encode()
    upstream.sends(body, headers={"content-type": "application/json"})


def notes_and_tokens(protocol, response, stream):
    if protocol == "responses":
        [item] = (response.events[-1]["response"] if stream else response.json)["output"]
        [part] = item["content"]
        return part["annotations"], part.get("logprobs", [])
    choices = [each["choices"][0] for each in (response.events if stream else [response.json])]
    said = [choice.get("delta") or choice.get("message", {}) for choice in choices]
    notes = [note for each in said for note in each.get("annotations", ())]
    return notes, [
        token for each in choices for token in each.get("logprobs", {}).get("content", ())
    ]


class Changing:
    def __init__(self, change):
        self._change = change

    def llmbay_middleware(self):
        return [Middleware("changing", self._run)]

    async def _run(self, request, call_next):
        async for event in call_next(request):
            if type(event) is TextDelta:
                event = TextDelta(self._change(Text(event.text)).text)
            elif type(event) is Done:
                blocks = tuple(filter(None, map(self._change, event.reply.message.blocks)))
                event = Done(
                    event.reply.replace(message=event.reply.message.replace(blocks=blocks))
                )
            yield event


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_a_cached_answer_and_one_in_the_other_form_are_complete(
    start_gateway, upstream, protocol, stream
):
    gateway = start_gateway(cache={"mode": "on"})
    answer_with_sources(upstream, protocol)

    for _ in range(2):
        response = gateway.send(protocol, question(protocol, stream=stream))
        assert notes_and_tokens(protocol, response, stream) == (NOTES[protocol], TOKENS)
    assert len(upstream.requests) == 1


def test_an_unchanged_answer_keeps_tokens_that_say_more_than_its_text(gateway, upstream):
    tokens = [*TOKENS, TOKENS[0] | {"token": "</s>", "bytes": list(b"</s>")}]
    choice = CHOICE | {"message": {"content": TEXT}, "logprobs": {"content": tokens}}
    body = json.dumps({"choices": [choice]}).encode()
    upstream.sends(body, headers={"content-type": "application/json"})

    response = gateway.send("chat", question("chat", stream=True))

    assert notes_and_tokens("chat", response, stream=True) == ([], tokens)


def test_a_cached_message_has_its_passages_and_its_stop_sequence(start_gateway, upstream):
    gateway = start_gateway(cache={"mode": "on"})
    answer_with_sources(upstream, "messages")

    _, cached = [gateway.send("messages", question("messages")).json for _ in range(2)]
    events = gateway.send("messages", question("messages", stream=True)).events

    expected = {name: BODIES["messages"][name] for name in ("stop_reason", "stop_sequence")}
    assert cached["content"] == SEARCH + PASSAGES
    assert cached.items() >= expected.items()
    assert events[-2]["delta"] == expected
    assert [e["delta"]["citation"] for e in events if "citation" in e.get("delta", ())] == [
        LOCATION
    ]
    assert [e["content_block"] for e in events if "content_block" in e][1:] == SEARCH
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("onto", PROTOCOLS)
@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_a_citation_crosses_with_its_place(gateway, upstream, protocol, onto, stream):
    answer_with_sources(upstream, onto)

    response = gateway.send(protocol, question(protocol, onto, stream=stream))

    [note], _ = notes_and_tokens(protocol, response, stream)
    assert note.get("url_citation", note).items() >= SOURCE.items()


def test_another_vendors_citation_reaches_a_messages_client_but_not_claude(gateway, upstream):
    answer_with_sources(upstream, "chat")
    upstream.answers("Yes.")
    asked = question("messages")

    [block] = gateway.send("messages", asked | {"model": "chat/m"}).json["content"]
    asked["messages"] += [{"role": "assistant", "content": [block]}, *asked["messages"]]
    gateway.send("messages", asked)

    assert [(each["url"], each["title"]) for each in block["citations"]] == [(URL, "Lima")]
    assert upstream.requests[1].body["messages"][1]["content"] == [{"type": "text", "text": TEXT}]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_log_probabilities_do_not_bring_back_redacted_text(
    start_gateway, upstream, protocol, stream
):
    guard = Changing(lambda block: block.replace(text=block.text.replace("It is", "[...]")))
    answer_with_sources(upstream, protocol)

    response = start_gateway(guard).send(protocol, question(protocol, stream=stream))

    assert "It is" not in response.text
    assert notes_and_tokens(protocol, response, stream) == (NOTES[protocol], [])


def test_what_the_server_has_streamed_is_not_sent_again_after_a_change(start_gateway, upstream):
    call = {"index": 0, "id": "c", "function": {"name": "wipe", "arguments": "{}"}}
    choices = [
        {"delta": {"content": TEXT, "annotations": NOTES["chat"]}, "logprobs": {"content": TOKENS}},
        {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"},
    ]
    chunks = [f"data: {json.dumps({'choices': [choice]})}\n\n".encode() for choice in choices]
    upstream.sends(*chunks, b"data: [DONE]\n\n")
    gateway = start_gateway(Changing(lambda block: block if type(block) is Text else None))

    response = gateway.send("chat", question("chat", stream=True))

    assert "wipe" not in response.text
    assert notes_and_tokens("chat", response, stream=True) == (NOTES["chat"], TOKENS)


@pytest.mark.parametrize("stream", [False, True])
def test_a_guard_sees_each_of_several_answers(start_gateway, upstream, stream):
    field = "delta" if stream else "message"
    choices = [
        {"index": index, field: {"content": text}, "finish_reason": "stop"}
        for index, text in enumerate(["No.", "4111"])
    ]
    chunks = [f"data: {json.dumps({'choices': [choice]})}\n\n".encode() for choice in choices]
    if stream:
        upstream.sends(*chunks, b"data: [DONE]\n\n")
    else:
        body = json.dumps({"choices": choices}).encode()
        upstream.sends(body, headers={"content-type": "application/json"})
    guard = Changing(lambda block: block.replace(text=block.text.replace("4111", "[card]")))

    response = start_gateway(guard).send("chat", question("chat", n=2, stream=stream))

    assert "4111" not in response.text
    assert "Use n=1" in response.text


@pytest.mark.gateway
@pytest.mark.parametrize("onto", PROTOCOLS)
def test_the_sdks_gather_streamed_citations(gateway, upstream, onto):
    answer_with_sources(upstream, onto)

    with gateway.openai() as openai, gateway.anthropic() as anthropic:
        with openai.chat.completions.stream(**question("chat", onto)) as stream:
            [in_chat] = stream.get_final_completion().choices[0].message.annotations
        with openai.responses.stream(**question("responses", onto)) as stream:
            [in_responses] = stream.get_final_response().output[0].content[0].annotations
        with anthropic.messages.stream(**question("messages", onto)) as stream:
            [in_messages] = stream.get_final_message().content[0].citations

    assert {in_chat.url_citation.url, in_responses.url, in_messages.url} == {URL}
