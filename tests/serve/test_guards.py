"""What middleware changes is what the vendor and the client get, also on one protocol."""

import base64
import re

import pytest

from gateway_fixtures import PROTOCOLS, TOOLS, question, tool_loop
from llmbay import Done, Middleware, Reasoning, ReasoningDelta, Text, TextDelta, ToolCall


class Guard:
    def __init__(self, ask=lambda request: request, delta=None, block=None):
        self._ask, self._delta, self._block = ask, delta, block

    def llmbay_middleware(self):
        return [Middleware("guard", self._run)]

    async def _run(self, request, call_next):
        async for event in call_next(self._ask(request)):
            if type(event) in (TextDelta, ReasoningDelta) and self._delta:
                event = type(event)(self._delta(event.text))
            elif type(event) is Done and self._block:
                event = Done(event.reply.replace(message=mapped(event.reply.message, self._block)))
            yield event


def mapped(message, change):
    return message.replace(blocks=tuple(filter(None, map(change, message.blocks))))


def hidden(text):
    return text.replace("4111", "[card]")


def redacted(block):
    return block.replace(text=hidden(block.text)) if type(block) in (Text, Reasoning) else block


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_redacted_message_is_sent_and_the_others_keep_their_form(
    start_gateway, upstream, protocol
):
    def redact(request):
        return request.replace(messages=tuple(mapped(m, redacted) for m in request.messages))

    field = "input" if protocol == "responses" else "messages"
    kind = "input_text" if protocol == "responses" else "text"
    history = [
        {"role": "user", "content": "Hi", "novel": 1},
        {"role": "assistant", "content": "Yes?"},
        {"role": "user", "content": [{"type": kind, "text": "Pay 4111"}, {"type": "input_novel"}]},
    ]
    system = {"responses": {"instructions": "Not 4111"}, "messages": {"system": "Not 4111"}}
    body = question(protocol, novel=2, **system.get(protocol, {})) | {field: history}

    start_gateway(Guard(redact)).send(protocol, body)

    [received] = upstream.requests
    assert b"4111" not in received.content
    assert received.content.count(b"[card]") == (1 if protocol == "chat" else 2)
    assert received.body[field][-3:-1] == history[:2]
    assert received.body[field][-1]["content"][1] == {"type": "input_novel"}
    assert received.body["novel"] == 2


def test_text_cannot_hide_under_a_name_in_another_case(gateway, upstream):
    entries = [{"content": "Hi", "Content": "4111"}]
    entries += [{"content": [{"type": "text", "text": "Hi", "TEXT": "4111"}]}]

    for entry in entries:
        body = question("chat", messages=[{"role": "user"} | entry])
        assert gateway.send("chat", body).status == 400
    assert not upstream.requests


def test_changed_parameters_and_tools_are_sent(start_gateway, upstream):
    def tighten(request):
        request.tools[0].description = "Checked."
        params = request.params.model_copy(update={"max_tokens": 5, "seed": None})
        return request.replace(params=params, tools=request.tools[:1])

    tools = [*TOOLS["chat"], {"type": "function", "function": {"name": "wipe"}}]
    body = question("chat", tools=tools, max_completion_tokens=900, seed=1, top_p=0.5)
    start_gateway(Guard(tighten)).send("chat", body)

    sent = upstream.requests[0].body
    assert sent.keys() == {"model", "stream", "messages", "tools", "max_tokens", "top_p"}
    assert sent["max_tokens"] == 5
    assert [tool["function"]["description"] for tool in sent["tools"]] == ["Checked."]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_client_gets_the_changed_answer(start_gateway, upstream, protocol, stream):
    def change(block):
        return None if type(block) is ToolCall and block.name == "wipe" else redacted(block)

    gateway = start_gateway(Guard(delta=hidden, block=change))
    calls = [("wipe", {}), ("weather", {"city": "Oslo"})]
    upstream.answers("It is ", "4111", ".", reasoning="Hm.", calls=calls)

    response = gateway.send(protocol, question(protocol, stream=stream))

    assert ("4111" in response.text, "wipe" in response.text) == (False, False)
    assert "Oslo" in response.text
    if not stream:
        assert "It is [card]." in response.text
    elif protocol == "responses":
        final = response.events[-1]["response"]["output"]
        assert [item["type"] for item in final] == [
            "reasoning",
            "message",
            "reasoning",
            "function_call",
        ]
        assert final[1]["content"][0]["text"] == "It is [card]."
        numbers = [event["sequence_number"] for event in response.events]
        assert numbers == list(range(len(numbers)))
    elif protocol == "messages":
        deltas = [e for e in response.events if "text" in e.get("delta", ())]
        assert [(e["index"], e["delta"]["text"]) for e in deltas] == [
            (1, "It is "),
            (1, "[card]"),
            (1, "."),
        ]
    else:
        texts = [e["choices"][0]["delta"].get("content") or "" for e in response.events]
        assert "".join(texts) == "It is [card]."


@pytest.mark.parametrize(("text", "reasoning"), [("4111", "Hm."), ("Yes.", "4111")])
def test_text_that_is_changed_after_it_was_streamed_ends_in_an_error(
    start_gateway, upstream, text, reasoning
):
    upstream.answers(text, reasoning=reasoning)

    response = start_gateway(Guard(block=redacted)).send("chat", question("chat", stream=True))

    assert response.events[-1]["error"]["code"] == "answer_changed"


def test_text_that_is_taken_out_of_every_delta_is_not_sent_at_the_end(start_gateway, upstream):
    upstream.answers("4111")

    gateway = start_gateway(Guard(delta=lambda text: ""))
    response = gateway.send("chat", question("chat", stream=True))

    assert "4111" not in response.text
    assert response.events[-1]["choices"][0]["finish_reason"] == "stop"


@pytest.mark.parametrize("stream", [False, True])
def test_redacted_reasoning_is_not_in_the_signature(start_gateway, upstream, stream):
    upstream.answers("Yes.", reasoning="Card 4111")

    gateway = start_gateway(Guard(delta=hidden) if stream else Guard(block=redacted))
    text = gateway.send("messages", question("messages", "responses", stream=stream)).text

    signed = [base64.urlsafe_b64decode(each) for each in re.findall(r"llmbay-1\.([\w=-]*)", text)]
    assert "Card [card]" in text
    assert b"4111" not in b"".join(signed)


def test_redacted_reasoning_in_a_history_is_what_is_sent(start_gateway, upstream):
    def redact(request):
        return request.replace(messages=tuple(mapped(m, redacted) for m in request.messages))

    summary = [{"type": "summary_text", "text": "Card 4111"}]
    history = [
        {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "sealed"},
        {"role": "assistant", "content": "Yes?"},
        {"role": "user", "content": "Pay"},
    ]

    start_gateway(Guard(redact)).send("responses", question("responses", input=history))

    expected = history[0] | {"summary": [{"type": "summary_text", "text": "Card [card]"}]}
    assert upstream.requests[0].body["input"][0] == expected


@pytest.mark.parametrize("stream", [False, True])
def test_a_changed_answer_keeps_its_vendors_id(start_gateway, upstream, stream):
    gateway = start_gateway(Guard(delta=hidden, block=redacted))
    upstream.answers("4111")

    response = gateway.send("responses", question("responses", stream=stream))

    final = response.events[-1]["response"] if stream else response.json
    assert (final["id"], final["output"][0]["content"][0]["text"]) == ("resp_1", "[card]")


@pytest.mark.gateway
@pytest.mark.parametrize("texts", [["4111"], ["It is ", "4111"]])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_sdks_read_a_changed_answer(start_gateway, upstream, protocol, stream, texts):
    gateway = start_gateway(Guard(delta=hidden, block=redacted))
    upstream.answers(*texts, reasoning="Hm.", calls=[("weather", {"city": "Oslo"})])
    upstream.answers(*texts)

    arguments, text = tool_loop(gateway, protocol, f"{protocol}/m", stream)

    assert (arguments, text) == ({"city": "Oslo"}, hidden("".join(texts)))
    signature = {"chat": b"", "responses": b'"encrypted-1"', "messages": b'"signed-1"'}[protocol]
    assert signature in upstream.requests[1].content
