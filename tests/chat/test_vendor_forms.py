import pickle

import pytest
from anthropic.types import Message as ClaudeAnswer
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage

from llmbay import (
    Document,
    Image,
    LLMError,
    Message,
    Reasoning,
    Text,
    ToolCall,
    dump_messages,
    load_messages,
    to_messages,
    to_openai,
)

CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"x":1}'}}
USE = {"type": "tool_use", "id": "a", "name": "f", "input": {"x": 1}}
ITEM = {"type": "function_call", "call_id": "a", "name": "f", "arguments": '{"x":1}'}
SAID = {"type": "text", "text": "On it."}
AS_CHAT = [
    {"role": "assistant", "content": "On it.", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "a", "content": "17"},
]
CLAUDE_RESULT = {
    "role": "user",
    "content": [{"type": "tool_result", "tool_use_id": "a", "content": "17"}],
}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "17"}
CLAUDE_ANSWER = ClaudeAnswer.construct(
    id="m", type="message", role="assistant", content=[SAID, USE], stop_reason="tool_use"
)
RESPONSES_TEXT = ResponseOutputMessage(
    id="m",
    type="message",
    role="assistant",
    status="completed",
    content=[{"type": "output_text", "text": "On it.", "annotations": []}],
)


@pytest.mark.parametrize(
    "history",
    [
        AS_CHAT,
        [ChatCompletionMessage(**AS_CHAT[0]), AS_CHAT[1]],
        [{"role": "assistant", "content": [SAID, USE]}, CLAUDE_RESULT],
        [{"role": "assistant", "content": CLAUDE_ANSWER.content}, CLAUDE_RESULT],
        [CLAUDE_ANSWER, CLAUDE_RESULT],
        [*({"role": "assistant", "content": [part]} for part in (USE, SAID)), CLAUDE_RESULT],
        [{"role": "assistant", "content": "On it."}, ITEM, OUTPUT],
        [RESPONSES_TEXT, ResponseFunctionToolCall(**ITEM), OUTPUT],
    ],
)
def test_every_form_of_a_step_means_the_same_and_can_be_saved(history):
    assert to_openai(history) == AS_CHAT
    messages = to_messages(history)
    assert load_messages(dump_messages(messages)) == messages
    assert pickle.loads(pickle.dumps(messages)) == messages


def test_parallel_items_are_one_turn_that_is_joined_only_once(kernel):
    history = ["Go", ITEM, ITEM | {"call_id": "b"}, OUTPUT, OUTPUT | {"call_id": "b"}]
    first, again = (to_messages(history, kernel.host) for _ in range(2))
    assert [call.id for call in first[1].tool_calls] == ["a", "b"]
    assert again[1] is first[1]
    assert kernel.complete(history).whole


def test_an_export_puts_a_results_image_after_all_results():
    image = Image("https://example.com/a.png", detail="low")
    history = [
        Message.assistant(Reasoning("Hm."), ToolCall("a", "f"), ToolCall("b", "f")),
        Message.tool_result("a", "See:", image),
        Message.tool_result("b", "Gone.", is_error=True),
    ]
    part = {"type": "image_url", "image_url": {"url": image.url, "detail": "low"}}
    contents = [entry["content"] for entry in to_openai(history)]
    assert contents == [None, "See:", "Error: Gone.", [part]]


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({"choices": []}, r"choices\[0\].message"),
        ({"type": "text", "text": "Hi"}, "If it is a part"),
        ({"role": "user", "content": [{"type": "hologram"}]}, "hologram"),
        ({"role": "user", "content": [{"type": "image", "source": {"type": "url"}}]}, "lacks"),
        ({"role": "user", "content": [USE]}, "cannot hold ToolCall"),
        ({"type": "function_call", "name": "f"}, "call_id"),
    ],
)
def test_a_malformed_item_is_refused_with_advice(given, advice):
    with pytest.raises(LLMError, match=rf"messages\[0\].*{advice}"):
        to_messages(given)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_file_is_a_document_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "notes.md").write_text("Åland", encoding=encoding)
    assert Document.load(tmp_path / "notes.md") == Document.from_text("Åland", "notes.md")


def test_a_web_page_saved_as_a_pdf_is_refused(tmp_path):
    (tmp_path / "report.pdf").write_text("<html>Log in</html>")
    with pytest.raises(LLMError, match="application/pdf"):
        Document.load(tmp_path / "report.pdf")


def test_replace_gives_a_checked_copy():
    assert Text("a").replace(text="b") == Text("b")
    assert ToolCall("a", "f").replace(id="b") == ToolCall("b", "f")
    with pytest.raises(LLMError, match="URL"):
        Image("https://example.com/a.png").replace(url="/etc/passwd")


@pytest.mark.parametrize(
    ("keyword", "named"),
    [
        ("response_format", "output="),
        ("max_completion_tokens", "max_tokens="),
        ("stream", "kernel.stream"),
        ("tool", "tools="),
        ("modle", "model="),
        ("min_p", "extra_body"),
    ],
)
def test_a_wrong_keyword_names_the_right_one(kernel, keyword, named):
    with pytest.raises(LLMError, match=f"no parameter {keyword}.*{named}"):
        kernel.complete("Hi", **{keyword: {"a": 1}})
