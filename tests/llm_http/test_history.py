"""A history begun on one protocol goes on with any other."""

import json
import re

import pytest

import wire as w
from llmbay import Image, LLMError, Message, Tool, ToolCall, dump_messages, load_messages
from llmbay_testing import Answer
from sdk_types import faults, request_type

LOOK = Tool("look")
PROTOCOLS = ["chat", "deepseek", "responses", "anthropic"]
AWKWARD_IDS = ["functions.look:0", "x" * 70]


@pytest.fixture
def begin(kernel, server):
    def begin(model, turn=None):
        calls = [("look", {}, call_id) for call_id in AWKWARD_IDS]
        turn = turn or Answer(["On it."], ["Private."], calls)
        server.responds(
            lambda request: turn if b'"Begin"' in request.content else Answer(["Done."])
        )
        reply = kernel.complete("Begin", model=model, tools=[LOOK])
        results = [Message.tool_result(call, "Seen.") for call in reply.tool_calls]
        return load_messages(dump_messages([Message.user("Go"), reply.message, *results]))

    return begin


def ids_in(text):
    return re.findall(r'"(?:id|call_id|tool_call_id|tool_use_id)":"(call_[^"]+)"', text)


@pytest.mark.parametrize("maker", [*PROTOCOLS, "gemini"])
def test_a_saved_history_continues_on_any_protocol(begin, sent, server, maker, protocol):
    history = begin(f"{maker}/m")
    saved = dump_messages(history)
    body = sent(f"{protocol}/m", history, tools=[LOOK])
    sent(f"{protocol}/m", load_messages(saved), tools=[LOOK])
    first, second = (request.content.decode() for request in server.requests[1:])

    assert first == second
    assert dump_messages(history) == saved
    one, other, *results = ids_in(first)
    assert results == [one, other]
    assert one != other
    assert all(re.fullmatch(r"[\w-]{1,40}", call_id) for call_id in results)
    assert ("Private." in first) == (maker == protocol != "chat")
    assert ("signed-1" in first) == (maker == protocol == "anthropic")
    assert "signed000001" not in first
    assert ("encrypted-1" in first) == (maker == protocol == "responses")
    if protocol != "deepseek":
        assert faults(body, request_type(protocol)) == []


@pytest.mark.parametrize("protocol", ["responses", "anthropic"])
def test_signed_reasoning_does_not_go_to_another_model_of_the_route(begin, sent, protocol):
    body = json.dumps(sent(f"{protocol}/other", begin(f"{protocol}/m"), tools=[LOOK]))
    assert not re.search("Private|signed-|encrypted-|fc_|rs_", body)


def test_deepseek_gets_reasoning_on_every_assistant_turn(begin, sent):
    history = [*begin("deepseek/m"), *begin("anthropic/m")]
    turns = [m for m in sent("deepseek/pro", history)["messages"] if m["role"] == "assistant"]
    assert [turn["reasoning_content"] for turn in turns] == ["Private.", ""]


def test_an_id_used_in_two_turns_is_sent_as_two(begin, sent, server, protocol):
    turn = w.chat(w.piece("{}", "look", id="call_0"), w.piece("{}", "look", id="call_1"))
    sent(f"{protocol}/m", [*begin("chat/m", turn), *begin("chat/m", turn)])
    ids = ids_in(server.requests[-1].content.decode())
    assert (len(ids), len(set(ids))) == (8, 4)


def test_anthropic_blocks_go_back_unchanged_and_in_order(begin, sent):
    redacted = {"type": "redacted_thinking", "data": "opaque"}
    search = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {}}
    turn = w.messages(
        *w.thinking_block(0, ""),
        *w.block(1, redacted, []),
        *w.block(2, search, [{"type": "input_json_delta", "partial_json": '{"q": 1}'}]),
        *w.thinking_block(3, "Second."),
        *w.tool_block(4, "a", "look", [""]),
    )
    content = sent("anthropic/m", begin("anthropic/m", turn))["messages"][1]["content"]
    assert content == [
        {"type": "thinking", "thinking": "", "signature": "c2lnbmVk"},
        redacted,
        search | {"input": {"q": 1}},
        {"type": "thinking", "thinking": "Second.", "signature": "c2lnbmVk"},
        {"type": "tool_use", "id": "a", "name": "look", "input": {}},
    ]


def test_thinking_that_an_edit_has_unbound_is_let_go_once_and_for_all(begin, kernel, server):
    history = begin("anthropic/m")
    server.fails(400, "This block is bound to a different conversation.").answers(
        "Ok", reasoning="New."
    )
    history += [kernel.complete(history, model="anthropic/m").message, Message.user("More")]
    kernel.complete(load_messages(dump_messages(history)), model="anthropic/m")
    lets_go = ["block_binding" in r.body.get("thinking", {}) for r in server.requests[1:]]
    assert lets_go == [False, True, True]
    assert "thinking-binding" in server.requests[-1].headers["anthropic-beta"]
    assert b"llmbay" not in server.requests[-1].content


def test_responses_reasoning_without_its_blob_stays_behind_with_its_ids(begin, sent):
    thought = {"type": "reasoning", "id": "rs_1", "summary": []}
    turn = w.responses(*w.item_events(0, thought, {}, []), *w.call_item(1, "a", "look", ["{}"]))
    items = sent("responses/m", begin("responses/m", turn))["input"]
    assert items[1] == {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"}


def test_signatures_on_chat_go_back_to_their_maker(begin, sent):
    signature = {"google": {"thought_signature": "sig"}}
    detail = {"type": "reasoning.text", "index": 0}
    turn = w.chat(
        *(w.delta(reasoning_details=[detail | {"text": text}]) for text in ("A", "B")),
        w.delta(reasoning_details=[detail | {"signature": "s"}]),
        w.piece("{}", "look", id="a"),
        w.delta(tool_calls=[{"extra_content": signature}]),
    )
    history = begin("chat/m", turn)
    own = sent("chat/m", history)["messages"][1]
    assert own["tool_calls"][0]["extra_content"] == signature
    assert own["reasoning_details"] == [detail | {"text": "AB", "signature": "s"}]
    assert "sig" not in json.dumps(sent("chat/other", history))


def test_chat_puts_images_of_results_after_all_of_the_results(begin, sent):
    user, assistant, *_ = begin("chat/m")
    results = [Message.tool_result(call, Image.load(b"GIF89a")) for call in assistant.tool_calls]
    messages = sent("chat/m", [user, assistant, *results])["messages"]
    assert [m["role"] for m in messages] == ["user", "assistant", "tool", "tool", "user"]
    assert [part["type"] for part in messages[-1]["content"]] == ["text", "image_url"] * 2


def test_an_error_result_and_a_broken_call_survive_the_trip(sent, protocol):
    call = ToolCall("a", "look", '{"cut": "he')
    history = ["Go", Message.assistant(call), Message.tool_result(call, "Oops", is_error=True)]
    body = json.dumps(sent(f"{protocol}/m", history))
    assert "invalid_json" in body
    assert ('"is_error": true' if protocol == "anthropic" else "Error: Oops") in body


@pytest.mark.parametrize(
    ("model", "refusal", "state"),
    [
        ("responses/m", "The encrypted content could not be verified.", b'"encrypted_content":'),
        ("anthropic/m", "Invalid `signature` in `thinking` block", b'"signature":'),
    ],
)
def test_a_history_goes_on_where_its_reasoning_cannot_be_read(
    begin, kernel, server, model, refusal, state
):
    history = begin(model)
    server.fails(400, refusal).answers("Ok")
    reply = kernel.complete(history, model=model)
    assert reply.text == "Ok"
    assert [(f.model, f.status) for f in reply.failed_attempts] == [(model, 400)]
    assert [state in request.content for request in server.requests[1:]] == [True, False]
    server.fails(400, refusal)
    with pytest.raises(LLMError, match=refusal):
        kernel.complete(history, model=model)


def test_an_empty_last_message_does_not_become_a_prefill(sent):
    with pytest.raises(LLMError, match="last message is empty"):
        sent("anthropic/m", ["Hi", Message.assistant("Hello"), " "])
