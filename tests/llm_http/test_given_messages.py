import base64
import json

import pytest

from llmbay import Document, Image, Kernel, LLMError, Message

MARK = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
PDF = Document.load(b"%PDF-1.4 fake")
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "17"}
AUDIO = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
COMPACTION = {"type": "compaction", "id": "cmp_1", "encrypted_content": "sealed"}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def user(*parts):
    return {"role": "user", "content": list(parts)}


def on_preset(server, name, messages):
    with Kernel(
        {"openai": {"preset": name, "base_url": server.url, "api_key_env": None}}
    ) as kernel:
        kernel.complete(messages, model="openai/m")
    return server.requests[-1].body


CLAUDE = [
    user(
        {"type": "document", "source": {"type": "file", "file_id": "f1"}, "context": "Old."},
        text("Go", **MARK),
    ),
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "sealed"},
            {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
            text("Found.", citations=[{"type": "char_location", "cited_text": "x"}]),
            {"type": "tool_use", "id": "a", "name": "f", "input": {"x": None}},
        ],
    },
    user(
        {"type": "tool_result", "tool_use_id": "a", "content": [text("17")], "is_error": False},
        text("And?"),
    ),
]
RESPONSES = [
    COMPACTION,
    user({"type": "input_image", "file_id": "f1", "detail": "low"}),
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
    {"type": "function_call", "id": "fc", "call_id": "a", "name": "f", "arguments": "{}"},
    {"type": "custom_tool_call", "call_id": "b", "name": "g", "input": "ls"},
    {"type": "custom_tool_call_output", "call_id": "b", "output": "none"},
    {"type": "function_call_output", "call_id": "a", "output": "17"},
]
CHAT = [
    {"role": "system", "content": [text("Be brief.", **MARK)]},
    user({"type": "file", "file": {"file_id": "f1"}}, AUDIO) | {"name": "ida"},
    {"role": "assistant", "content": None, "reasoning": "Hm.", "tool_calls": [CALL]},
    RESULT | {"content": [text("17", **MARK)]},
]


@pytest.mark.parametrize(
    ("route", "field", "history"),
    [
        ("anthropic", "messages", CLAUDE),
        ("responses", "input", RESPONSES),
        ("chat", "messages", CHAT),
    ],
)
def test_a_vendors_history_arrives_unchanged_on_its_protocol(sent, route, field, history):
    assert sent(f"{route}/m", history)[field] == history


@pytest.mark.parametrize("route", ["chat", "deepseek", "responses"])
def test_signed_and_server_work_stays_behind_on_another_protocol(sent, route):
    body = json.dumps(sent(f"{route}/m", ["Go", *CLAUDE[1:]]))
    assert [word for word in ("Hm.", "sealed", "web_search", "cited_text") if word in body] == []
    assert all(word in body for word in ("Found.", "17", "And?"))


@pytest.mark.parametrize(
    ("route", "history", "named"),
    [
        ("chat", [COMPACTION, "Go"], "compaction"),
        ("anthropic", [user(AUDIO)], "input_audio"),
        ("responses", CLAUDE[:1], "context"),
        ("chat", RESPONSES[1:2], "file_id"),
        ("anthropic", RESPONSES[1:2], "image_detail"),
        ("responses", [user(text("Go")) | {"name": "ida"}], "speaker_names"),
        ("anthropic", ["Go", {"role": "assistant", "content": "A", "prefix": True}], "prefix"),
    ],
)
def test_what_a_protocol_cannot_carry_is_refused_unsent(sent, server, route, history, named):
    with pytest.raises(LLMError, match=named) as refusal:
        sent(f"{route}/m", history)
    assert (refusal.value.code, server.requests) == ("unsupported", [])


def test_the_callers_cache_marks_replace_the_automatic_one(sent):
    history = ["Go", Message.assistant("Yes."), "And?"]
    assert "cache_control" in sent("anthropic/m", history)
    body = sent("anthropic/m", history, system=[text("Be brief.", **MARK)])
    assert (body["system"], "cache_control" in body) == ([text("Be brief.", **MARK)], False)
    assert "cache_control" not in sent("anthropic/m", CLAUDE)


def test_a_strict_server_gets_no_cache_mark_and_no_reasoning(server):
    body = on_preset(server, "groq", [CHAT[0], "Go", *CHAT[2:]])
    assert [entry["content"] for entry in body["messages"]] == ["Be brief.", "Go", None, "17"]
    assert "reasoning" not in body["messages"][2]


def test_given_reasoning_is_left_out_once_its_turn_is_over(sent):
    assert "Hm." not in json.dumps(sent("chat/m", [*CHAT, "Thanks."]))


def test_a_mislabelled_image_is_sent_with_its_real_type(sent, protocol):
    data = base64.b64encode(b"\xff\xd8\xff really a JPEG").decode()
    body = json.dumps(sent(f"{protocol}/m", Message.user(Image(f"data:image/png;base64,{data}"))))
    assert "image/jpeg" in body
    assert "image/png" not in body


def test_a_text_document_reaches_even_a_model_that_takes_no_pdf(sent):
    question = Message.user(Document.from_text("No fishing.", "rules.txt"))
    (entry,) = sent("deepseek/deepseek-v4-pro", question)["messages"]
    assert entry["content"] == '<document name="rules.txt">\nNo fishing.\n</document>'
    (part,) = sent("anthropic/m", question)["messages"][0]["content"]
    assert part["source"] == {"type": "text", "media_type": "text/plain", "data": "No fishing."}


def test_a_pdf_goes_in_the_servers_own_shape_or_not_at_all(server):
    with pytest.raises(LLMError, match="documents"):
        on_preset(server, "ollama", Message.user(PDF))
    (entry,) = on_preset(server, "mistral", Message.user(PDF))["messages"]
    assert entry["content"] == [{"type": "document_url", "document_url": PDF.url}]


def test_the_older_function_calls_are_sent_as_tool_calls(sent):
    call = {"name": "tide", "arguments": '{"at":"Hull"}'}
    turn = [
        {"role": "assistant", "content": None, "function_call": call},
        {"role": "function", "name": "tide", "content": "Noon."},
    ]
    _, *messages = sent("chat/m", ["When?", *turn, *turn])["messages"]
    calls = [message["tool_calls"][0] for message in messages[::2]]
    assert [each["function"] for each in calls] == [call, call]
    assert calls[0]["id"] != calls[1]["id"]
    assert messages[1::2] == [
        {"role": "tool", "tool_call_id": each["id"], "content": "Noon."} for each in calls
    ]


def test_the_texts_of_a_result_do_not_run_together(sent):
    history = [
        "Sizes?",
        {"type": "function_call", "call_id": "a", "name": "sizes"},
        {"role": "tool", "tool_call_id": "a", "content": ["12", "34"]},
    ]
    assert sent("chat/m", history)["messages"][-1]["content"] == "12\n34"
    assert sent("responses/m", history)["input"][-1]["output"] == "12\n34"
