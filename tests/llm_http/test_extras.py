"""Nothing that comes with an answer is lost, and nothing beside it passes for its text."""

import pytest

import wire as w
from llmbay import (
    Citation,
    Kernel,
    LLMError,
    Message,
    TokenLogprob,
    Tool,
    ToolCall,
    dump_messages,
    load_messages,
)
from llmbay_testing import Answer

URL, TITLE = "https://tides.example/brest", "Tides"
LINK = {"url": URL, "title": TITLE, "start_index": 0}
SCORES = [
    {"token": "No", "logprob": -0.5, "top_logprobs": [{"token": "Hi", "logprob": float("-inf")}]},
    {"token": "on", "logprob": 0, "top_logprobs": []},
]
SCORED = (TokenLogprob("No", -0.5, (TokenLogprob("Hi", -9999.0),)), TokenLogprob("on", 0.0))


def chat_forms(beside=None, choice=None, **message):
    """An answer of Chat as a stream and as one body."""
    beside, choice, message = beside or {}, choice or {}, {"content": "Noon"} | message
    whole = [{"message": message, "finish_reason": "stop"} | choice]
    return [
        w.chat(w.chunk([{"delta": message} | choice]), w.chunk([], **beside)),
        w.http(200, w.chunk(whole, **beside)),
    ]


def responses_forms(*events, **ending):
    numbered = w.response_events(*events, **ending)
    return [w.sse(*numbered), w.http(200, numbered[-1]["response"])]


def said(index, text, phase=None, **part):
    events = w.message_item(index, [text[:2], text[2:]])
    events[0]["item"]["phase"] = events[-1]["item"]["phase"] = phase
    events[-1]["item"]["content"][0].update(part)
    return events


def messages_forms(citation):
    deltas = [{"type": "citations_delta", "citation": citation}, {"text": "Noon"}]
    content = [{"type": "text", "text": "Noon", "citations": [citation]}]
    return [
        w.messages(*w.block(0, {"type": "text", "text": ""}, deltas)),
        w.http(200, {"type": "message", "content": content, "stop_reason": "end_turn"}),
    ]


@pytest.fixture
def replies(kernel, server):
    def replies(protocol, forms, **options):
        for form in forms:
            server.plays(form)
            yield kernel.complete("Hi", model=f"{protocol}/m", **options)

    return replies


ON_THE_WEB = Citation(URL, TITLE, None, {"type": "url_citation", "start_index": 0})
IN_A_FILE = {"type": "file_citation", "filename": "tides.txt", "file_id": "f"}
ON_A_PAGE = {"type": "page_location", "document_title": TITLE, "cited_text": "At 12"}


@pytest.mark.parametrize(
    ("protocol", "forms", "citation"),
    [
        (
            "chat",
            chat_forms(annotations=[{"type": "url_citation", "url_citation": LINK}]),
            ON_THE_WEB,
        ),
        ("chat", chat_forms({"citations": [URL]}), Citation(URL)),
        (
            "responses",
            responses_forms(*said(0, "Noon", annotations=[{"type": "url_citation"} | LINK])),
            ON_THE_WEB,
        ),
        (
            "responses",
            responses_forms(*said(0, "Noon", annotations=[{"type": "file_path"}, IN_A_FILE])),
            Citation(None, "tides.txt", None, {"type": "file_citation", "file_id": "f"}),
        ),
        (
            "anthropic",
            messages_forms(ON_A_PAGE),
            Citation(None, TITLE, "At 12", {"type": "page_location"}),
        ),
    ],
)
def test_citations_have_one_shape_and_are_saved(replies, protocol, forms, citation):
    for reply in replies(protocol, forms):
        assert (reply.text, reply.citations) == ("Noon", [citation])
        (saved,) = load_messages(dump_messages([reply.message]))
        assert {saved} == {reply.message}


def test_logprobs_are_asked_for_and_kept(replies, server):
    for reply in replies("chat", chat_forms(choice={"logprobs": {"content": SCORES}}), logprobs=1):
        assert reply.logprobs == SCORED
    assert [server.requests[-1].body[name] for name in ("logprobs", "top_logprobs")] == [True, 1]
    forms = responses_forms(*said(0, "Noon", logprobs=SCORES))
    for reply in replies("responses", forms, logprobs=True):
        assert reply.logprobs == SCORED
    assert "message.output_text.logprobs" in server.requests[-1].body["include"]
    assert "top_logprobs" not in server.requests[-1].body


def test_logprobs_are_refused_where_the_protocol_has_none(kernel, server):
    with pytest.raises(LLMError, match="logprobs") as caught:
        kernel.complete("Hi", model="anthropic/m", logprobs=0)
    assert (caught.value.code, server.requests) == ("unsupported", [])
    assert kernel.complete("Hi", model="anthropic/m", logprobs=False).logprobs is None


def test_malformed_extras_do_not_spoil_an_answer(replies):
    forms = chat_forms({"citations": 3}, {"logprobs": {"content": [1]}}, annotations=[None, "x"])
    for reply in replies("chat", forms):
        assert (reply.text, reply.citations, reply.logprobs) == ("Noon", [], None)


def test_the_vendors_other_fields_are_in_details(replies):
    for reply in replies("chat", chat_forms({"rack": 12}, {"native_finish_reason": "END"})):
        kept = [reply.details[name] for name in ("id", "rack", "native_finish_reason")]
        assert kept == ["chatcmpl-1", 12, "END"]
        assert "Noon" not in str(reply.details)
    for reply in replies("responses", responses_forms(*said(0, "Noon"), rack=12)):
        assert (reply.details["id"], reply.details["rack"]) == ("resp_1", 12)
        assert "Noon" not in str(reply.details)
    ending = w.message_end("stop_sequence")
    ending[0]["delta"]["stop_sequence"] = "END"
    (reply,) = replies("anthropic", [w.sse(w.message_start(), *w.text_block(0, ["No"]), *ending)])
    usage = {"input_tokens": 31, "output_tokens": 7}
    assert reply.details == {"id": "msg_1", "stop_sequence": "END", "usage": usage}


def test_a_cache_replays_the_extras_even_with_half_a_pair_in_them(server):
    beside = {"citations": [URL], "note": "\ud83c"}
    server.plays(chat_forms(beside, {"logprobs": {"content": SCORES}})[0])
    settings = {"openai": {"routes": {"r": {"base_url": server.url}}}, "cache": {"mode": "record"}}
    with Kernel(settings) as kernel:
        first, again = (kernel.complete("Hi", model="r/m", logprobs=1) for _ in range(2))
    assert (again.cached, again.logprobs, again.citations) == (True, SCORED, [Citation(URL)])
    assert again.details == first.details


def test_commentary_is_no_part_of_a_final_answer_and_goes_back_as_it_came(replies, sent):
    forms = responses_forms(*said(0, "Let me look.", "commentary"), *said(1, "12", "final_answer"))
    for reply in replies("responses", forms):
        assert (reply.reasoning, reply.text) == ("Let me look.", "12")
        items = sent("responses/m", ["Hi", reply.message, "And?"])["input"][1:3]
        sent_back = [(item["content"], item["phase"]) for item in items]
        assert sent_back == [("Let me look.", "commentary"), ("12", "final_answer")]


def test_commentary_that_leads_to_a_call_is_its_text(replies):
    events = *said(0, "Let me look.", "commentary"), *w.call_item(1, "a", "tide", ["{}"])
    for reply in replies("responses", responses_forms(*events), tools=[Tool("tide")]):
        assert [type(block).__name__ for block in reply.message.blocks] == ["Text", "ToolCall"]
        assert reply.text == "Let me look."


def test_commentary_alone_is_no_answer(replies):
    for form in responses_forms(*said(0, "Let me look.", "commentary")):
        with pytest.raises(LLMError) as caught:
            list(replies("responses", [form]))
        assert caught.value.code == "empty_response"


SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
PAUSED = w.messages(
    *w.thinking_block(0, "Hm."),
    *w.text_block(1, ["Search", "ing. "]),
    *w.block(2, SEARCH, [{"type": "input_json_delta", "partial_json": '{"query": "tide"}'}]),
    reason="pause_turn",
)


def test_a_paused_turn_is_carried_on_to_one_reply(ask, server):
    server.plays(PAUSED).plays(PAUSED).answers("Noon.")
    reply = ask("Hi", model="anthropic/m")
    assert (reply.text, reply.finish_reason) == ("Searching. Searching. Noon.", "stop")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (31 + 31 + 11, 7 * 3)
    assert ([spent.usage for spent in reply.spent], reply.failed_attempts) == ([reply.usage], ())
    work = [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmVk"},
        {"type": "text", "text": "Searching. "},
        SEARCH | {"input": {"query": "tide"}},
    ]
    assert server.requests[-1].body["messages"][1:] == [{"role": "assistant", "content": work * 2}]


def test_a_turn_that_never_stops_pausing_is_not_whole(ask, server):
    server.plays(PAUSED)
    reply = ask("Hi", model="anthropic/m")
    assert (reply.whole, reply.raw_finish_reason, len(server.requests)) == (False, "pause_turn", 6)


def test_a_failure_after_a_pause_is_no_answer(ask, server):
    server.plays(PAUSED).fails(529)
    with pytest.raises(LLMError) as caught:
        ask("Hi", model="anthropic/m")
    assert (caught.value.code, caught.value.partial.text) == ("server", "Searching. ")
    assert [(s.usage.input_tokens, s.usage.output_tokens) for s in caught.value.spent] == [(31, 7)]


def test_claude_may_have_nothing_to_add_only_after_a_result(ask, server):
    server.plays(Answer())
    history = ["Go", Message.assistant(ToolCall("a", "f")), Message.tool_result("a", "Done.")]
    reply = ask(history, model="anthropic/m")
    assert (reply.text, reply.whole) == ("", True)
    with pytest.raises(LLMError) as caught:
        ask([*history, reply.message, "And?"], model="anthropic/m")
    assert caught.value.code == "empty_response"


def vendor_item(index, kind, **fields):
    return w.item_events(index, {"type": kind, "id": f"it_{index}", **fields}, {}, [])


@pytest.mark.parametrize(
    ("kind", "fields", "reason"),
    [
        ("custom_tool_call", {"call_id": "a", "name": "run", "input": "ls"}, "tool_calls"),
        ("mcp_approval_request", {"name": "drop"}, "tool_calls"),
        ("image_generation_call", {"result": "AAAA"}, "stop"),
    ],
)
def test_an_answer_may_be_a_vendors_item_alone(ask, server, kind, fields, reason):
    server.plays(w.responses(*vendor_item(0, kind, **fields)))
    reply = ask("Hi", model="responses/m")
    assert (reply.finish_reason, reply.tool_calls, len(reply.message.blocks)) == (reason, [], 1)


def test_a_vendors_call_is_over_once_the_server_has_answered_it(ask, server):
    said = [*w.message_item(0, ["On it."]), *vendor_item(1, "shell_call", call_id="a")]
    server.plays(w.responses(*said))
    server.plays(w.responses(*said, *vendor_item(2, "shell_call_output", call_id="a")))
    reasons = [ask("Hi", model="responses/m").finish_reason for _ in range(2)]
    assert reasons == ["tool_calls", "stop"]


def test_a_search_meets_only_a_tool_choice_that_allows_it(ask, server):
    server.plays(w.responses(*vendor_item(0, "web_search_call"), *w.message_item(1, ["Noon."])))
    options = {"model": "responses/m", "tools": [{"type": "web_search"}, {"name": "look"}]}
    assert ask("Hi", tool_choice="web_search", **options).text == "Noon."
    assert server.requests[-1].body["tool_choice"] == {"type": "web_search"}
    with pytest.raises(LLMError, match="made no such call"):
        ask("Hi", tool_choice="look", **options)
