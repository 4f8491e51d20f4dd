"""What is sent to Gemini."""

import json
from typing import Literal

import pytest
from pydantic import BaseModel, Field

import wire as w
from llmbay import Document, Image, LLMError, Message, Tool, ToolCall, dump_messages, load_messages
from llmbay_testing import Answer

LOOK = Tool("look", "Look around.")
PICTURE, PDF = Image.load(b"\x89PNG."), Document.load(b"%PDF-1.7")
UNSIGNED = "skip_thought_signature_validator"


class Place(BaseModel):
    name: str


class Trip(BaseModel):
    kind: Literal["trip"]
    to: Place = Field(description="Where it ends.")


@pytest.fixture
def history(kernel, server):
    """A step of two calls by the given model, answered out of order, saved and loaded."""

    def begin(model):
        server.answers(
            "On it.", reasoning="Hm.", calls=[("look", {"n": 1}, "a"), ("look", {}, "b")]
        )
        server.answers("Done.")
        reply = kernel.complete("Go", model=model, tools=[LOOK])
        first, second = reply.tool_calls
        results = [
            Message.tool_result(second, "Seen.", PICTURE),
            Message.tool_result(first, "Dark.", is_error=True),
        ]
        return load_messages(dump_messages([Message.user("Go"), reply.message, *results]))

    return begin


def test_the_path_has_the_model_and_the_form_and_the_key_is_a_header(kernel, server):
    kernel.complete("Hi", model="gemini/models/m", extra_headers={"x-team": "a"})
    with kernel.stream("Hi", model="gemini/../files?x") as stream:
        list(stream)
    whole, streamed = server.requests
    assert whole.path == "/v1beta/models/m:generateContent"
    assert streamed.path == "/v1beta/models/..%2Ffiles%3Fx:streamGenerateContent?alt=sse"
    assert (whole.headers["x-goog-api-key"], whole.headers["x-team"]) == ("made-up", "a")
    assert (
        whole.body == streamed.body == {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
    )


def test_a_step_goes_back_with_its_signature_and_its_results_in_order(history, sent):
    _, step, results, attached = sent(history("gemini/m"), tools=[LOOK])["contents"]
    a, b = ({"id": name, "name": "look"} for name in "ab")
    assert step["parts"] == [
        {"text": "On it."},
        {"functionCall": a | {"args": {"n": 1}}, "thoughtSignature": "signed000001"},
        {"functionCall": b | {"args": {}}},
    ]
    assert results["parts"] == [
        {"functionResponse": a | {"response": {"error": "Dark."}}},
        {"functionResponse": b | {"response": {"output": "Seen."}}},
    ]
    assert attached["parts"][1] == {"inlineData": {"mimeType": "image/png", "data": "iVBORy4="}}


@pytest.mark.parametrize("maker", ["gemini/other", "chat/m"])
def test_another_models_step_is_marked_as_unsigned(history, sent, maker):
    parts = sent(history(maker), tools=[LOOK])["contents"][1]["parts"]
    assert [part.get("thoughtSignature") for part in parts] == [None, UNSIGNED, None]


def test_a_signature_from_the_compatible_endpoint_is_kept(sent):
    call = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    call["extra_content"] = {"google": {"thought_signature": "c2ln"}}
    given = [
        {"role": "user", "content": "Go"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "Seen."},
    ]
    assert sent(given)["contents"][1]["parts"][0]["thoughtSignature"] == "c2ln"


def test_a_refused_signature_is_dropped_once(history, kernel, server):
    messages = history("gemini/m")
    kernel.complete("Use up the queue")
    server.fails(400, "Corrupted thought signature.").answers("Done.")
    reply = kernel.complete(messages, tools=[LOOK])
    assert (reply.text, len(reply.failed_attempts)) == ("Done.", 1)
    assert UNSIGNED.encode() in server.requests[-1].content


def test_system_messages_lead_or_become_user_text(sent):
    body = sent([Message.user("Hi"), Message.system("Now in Quechua.")], system="Be brief.")
    assert body["systemInstruction"] == {"parts": [{"text": "Be brief."}]}
    [turn] = body["contents"]
    assert turn["parts"] == [{"text": "Hi"}, {"text": "<system>Now in Quechua.</system>"}]


@pytest.mark.parametrize(
    ("model", "effort", "config"),
    [
        ("unknown", None, None),
        ("gemini-2.5-flash", "none", {"thinkingBudget": 0}),
        ("gemini-2.5-flash", "low", {"includeThoughts": True, "thinkingBudget": 2048}),
        ("gemini-3.8-flash", "low", {"includeThoughts": True, "thinkingLevel": "LOW"}),
        ("gemini-3.8-flash", None, {"includeThoughts": True}),
    ],
)
def test_effort_is_a_budget_or_a_level(sent, model, effort, config):
    body = sent(model=f"gemini/{model}", reasoning_effort=effort)
    assert body.get("generationConfig", {}).get("thinkingConfig") == config


@pytest.mark.parametrize(("model", "is_held"), [("3.8-flash", True), ("2.5-flash", False)])
def test_a_schema_beside_tools_is_enforced_or_asked_for(sent, server, model, is_held):
    server.answers('{"kind": "trip", "to": {"name": "Lima"}}')
    body = sent(model=f"gemini/gemini-{model}", output=Trip, tools=[LOOK])
    assert ("systemInstruction" not in body) == is_held
    if is_held:
        fields = body["generationConfig"]["responseJsonSchema"]["properties"]
        assert fields["kind"]["enum"] == ["trip"]
        assert fields["to"] == {
            "description": "Where it ends.",
            "anyOf": [{"$ref": "#/$defs/Place"}],
        }
    else:
        assert "responseJsonSchema" not in body["generationConfig"]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"tools": [LOOK], "parallel_tool_calls": False}, "unsupported"),
        ({"tools": [{"type": "web_search"}]}, "unsupported"),
        ({"user": "u1"}, "unsupported"),
        ({"extra_body": {"contents": []}}, "invalid_request"),
        ({"extra_body": {"model": "other"}}, "invalid_request"),
        ({"extra_body": {"generation_config": {"candidate_count": 2}}}, "invalid_request"),
        ({"extra_body": {"generationConfig": {"candidateCount": 2}}}, "invalid_request"),
    ],
)
def test_what_gemini_cannot_do_is_refused_unsent(kernel, server, options, code):
    with pytest.raises(LLMError) as caught:
        kernel.complete("Hi", **options)
    assert (caught.value.code, server.requests) == (code, [])


def test_extra_body_is_merged_in_either_of_googles_spellings(sent):
    schema = {"properties": {"first_name": {}}}
    config = {"thinking_config": {"include_thoughts": False}, "response_json_schema": schema}
    body = sent(temperature=0, reasoning_effort="low", extra_body={"generation_config": config})
    assert body.keys() == {"contents", "generationConfig"}
    assert body["generationConfig"] == {
        "temperature": 0,
        "thinkingConfig": {"includeThoughts": False, "thinkingLevel": "LOW"},
        "responseJsonSchema": schema,
    }


@pytest.mark.parametrize("tools", [[], [LOOK]])
@pytest.mark.parametrize("choice", ["auto", "none"])
def test_tool_choice_holds_back_googles_tools_too(sent, tools, choice):
    search = {"googleSearch": {}}
    body = sent(tools=tools, tool_choice=choice, extra_body={"tools": [search]})
    assert (search in body.get("tools", [])) == (choice == "auto")


def test_a_mistake_is_told_its_remedy(kernel):
    with pytest.raises(LLMError, match="goes in extra_body"):
        kernel.complete("Hi", tools=[{"googleSearch": {}}])
    with pytest.raises(LLMError, match="Add a user's"):
        kernel.complete([Message.system("Be brief.")])


def test_a_model_is_known_by_the_name_that_google_lists(sent):
    plain, listed = "gemini/gemini-3.8-flash", "gemini/models/gemini-3.8-flash"
    assert sent(model=listed)["generationConfig"] == sent(model=plain)["generationConfig"]


def test_an_empty_last_message_does_not_have_the_model_carry_on(kernel):
    with pytest.raises(LLMError, match="empty"):
        kernel.complete([Message.user("Hi"), Message.assistant("Hello"), Message.user("")])


def test_every_page_of_models_is_listed(kernel, server):
    first = {"models": [{"name": "models/a", "inputTokenLimit": 9}], "nextPageToken": "t/2"}
    server.plays(w.http(200, first)).plays(w.http(200, {"models": [{"name": "models/b"}]}))
    listed = {info.model: info.facts.max_input for info in kernel.models("gemini")}
    assert (listed["gemini/a"], listed["gemini/b"]) == (9, None)
    assert server.requests[1].path == "/v1beta/models?pageToken=t%2F2"


@pytest.mark.filterwarnings("error::UserWarning")  # how the SDK reports an unknown enum value
def test_requests_fit_the_types_of_googles_sdk(history, sent, server):
    from google.genai import types

    class Body(BaseModel, extra="forbid"):
        contents: list[types.Content]
        systemInstruction: types.Content | None = None
        tools: list[types.Tool] = []
        toolConfig: types.ToolConfig | None = None
        generationConfig: types.GenerationConfig | None = None

    files = [PDF, Document.from_text("Notes"), Image("https://example.com/a.png")]
    broken = ToolCall("functions.look:0", "look.far", "{")
    foreign = [
        Message.user(*files),
        Message("assistant", (broken,)),
        Message.tool_result(broken, ""),
    ]
    sampling = {"temperature": 1, "top_p": 0.5, "top_k": 3, "stop": "\n", "seed": 1, "logprobs": 2}
    sampling |= {"frequency_penalty": 0.1, "presence_penalty": 0.1, "max_tokens": 99}
    strict = Tool("note", "", {"type": "object", "additionalProperties": False}, strict=True)
    bodies = [
        sent(history("gemini/m"), tools=[LOOK, strict], system="Be brief.", **sampling),
        sent(
            foreign, tools=[LOOK], tool_choice="none", extra_body={"tools": [{"googleSearch": {}}]}
        ),
    ]
    server.plays(Answer(calls=[("look", {})]))
    forced = {"tools": [LOOK], "tool_choice": "look", "output": Trip, "reasoning_effort": "low"}
    bodies.append(sent(model="gemini/gemini-3.8-flash", **forced))
    parsed = [Body.model_validate_json(json.dumps(body)) for body in bodies]
    modes = [body.toolConfig.function_calling_config.mode for body in parsed]
    assert modes == ["VALIDATED", "NONE", "ANY"]
    assert parsed[1].contents[0].parts[0].inline_data.data == b"%PDF-1.7"
    assert parsed[1].contents[0].parts[2].file_data.mime_type == "image/png"
