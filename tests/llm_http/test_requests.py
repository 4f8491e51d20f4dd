import json

import pydantic
import pytest

from llmbay import Document, Image, Kernel, LLMError, Message, Tool
from sdk_types import faults, request_type

PNG, PDF = Image.load(b"\x89PNG fake"), Document.load(b"%PDF-1.4 fake")
LOOK = Tool("look", "Looks.", {"type": "object", "properties": {"at": {"type": "string"}}})
STRICT = Tool("peek", "Peeks.", LOOK.parameters, strict=True)


class City(pydantic.BaseModel):
    name: str


@pytest.mark.parametrize(
    ("protocol", "model_id", "options"),
    [
        ("chat", "m", {"temperature": 0.5, "top_p": 0.9, "stop": "END", "seed": 7}),
        ("chat", "gpt-6-sol", {"reasoning_effort": "none", "tool_choice": "look"}),
        ("responses", "m", {"temperature": 0.5, "top_p": 0.9, "tool_choice": "required"}),
        ("responses", "gpt-6-sol", {"reasoning_effort": "high", "tool_choice": "look"}),
        ("anthropic", "claude-opus-5-6", {"reasoning_effort": "high", "stop": ["END"]}),
        ("anthropic", "claude-sonnet-5-5", {"reasoning_effort": "none"}),
        ("anthropic", "claude-haiku-4-5", {"reasoning_effort": "low"}),
        ("anthropic", "m", {"tool_choice": "look"}),
    ],
)
def test_a_full_request_fits_the_official_sdks_types(
    kernel, server, sent, protocol, model_id, options
):
    model = f"{protocol}/{model_id}"
    history = [Message.user("See", PNG, "and", PDF, Image("https://example.com/a.png"))]
    server.answers("On it.", reasoning="Hm.", calls=[("look",), ("look",)])
    reply = kernel.complete(
        history, model=model, tools=[LOOK], reasoning_effort=options.get("reasoning_effort")
    )
    one, other = reply.tool_calls
    history += [reply.message, Message.tool_result(one, "It:", PNG)]
    history += [Message.tool_result(other, "No such file.", is_error=True), Message.user("Well?")]

    common = {
        "system": "Be brief.",
        "output": City,
        "parallel_tool_calls": False,
        "max_tokens": 4000,
    }
    server.answers(calls=[("look",)])
    body = sent(model, history, tools=[LOOK, STRICT], **common, **options)
    assert faults(body, request_type(protocol)) == []
    assert faults(body | {"surprise": 1}, request_type(protocol)) == ["body.surprise is unknown"]


def test_media_keep_their_place_among_the_text(sent, protocol):
    body = sent(f"{protocol}/m", Message.user("first", PNG, "second", PDF, "third"))
    text = json.dumps(body)
    places = [
        text.index(part) for part in ("first", PNG.split()[1], "second", PDF.split()[1], "third")
    ]
    assert places == sorted(places)


def test_parameters_come_from_the_call_then_the_model_then_the_route(connect, server):
    models = {"m": {"top_p": 0.5, "seed": 2, "max_output": 99, "extra_body": {"b": 2}}}
    kernel = connect(temperature=0, top_p=1, seed=1, extra_body={"a": 1}, models=models)
    reply = kernel.complete("Hi", model="chat/m", seed=3, extra_headers={"X-Trace": "t"})
    used = {"temperature": 0, "top_p": 0.5, "seed": 3, "max_tokens": 99}
    assert server.requests[0].body.items() >= (used | {"a": 1, "b": 2}).items()
    assert server.requests[0].headers["x-trace"] == "t"
    assert reply.params == used | {"extra_body": {"a": 1, "b": 2}}


@pytest.mark.parametrize(
    ("model", "field", "limit"),
    [
        ("deepseek/deepseek-flash", "max_tokens", 393_216),
        ("anthropic/claude-haiku-4-5-20251001", "max_tokens", 64_000),
        ("anthropic/unheard-of", "max_tokens", 8192),
    ],
)
def test_the_output_limit_is_sent_wherever_it_is_known(sent, model, field, limit):
    assert sent(model)[field] == limit


@pytest.mark.parametrize(
    ("model", "options", "named"),
    [
        ("chat/gpt-6-sol", {"tools": [LOOK]}, "tools while reasoning"),
        ("responses/gpt-6-sol", {"temperature": 0}, "temperature while reasoning"),
        ("responses/gpt-6-astra", {"reasoning_effort": "none"}, "reasoning_effort none"),
        ("responses/m", {"stop": "END"}, "stop"),
        ("anthropic/m", {"seed": 1}, "seed"),
        ("anthropic/claude-opus-5-6", {"top_p": 1}, "top_p"),
        ("anthropic/claude-opus-5-6", {"tools": [LOOK], "tool_choice": "required"}, "forced"),
        ("anthropic/claude-haiku-4-5", {"max_tokens": 10**6}, "64000"),
        ("deepseek/deepseek-flash", {"tools": [LOOK], "tool_choice": "look"}, "forced"),
        ("deepseek/deepseek-v4-pro", {"messages": Message.user(PNG)}, "images"),
        ("chat/m", {"messages": Message.user(Document("https://example.com/a.pdf"))}, "by URL"),
    ],
)
def test_what_a_model_is_known_not_to_take_is_refused_before_io(
    sent, server, model, options, named
):
    with pytest.raises(LLMError, match=named) as caught:
        sent(model, **options)
    assert (caught.value.code, server.connections) == ("unsupported", 0)


def test_settings_outrank_the_table(connect):
    kernel = connect(models={"deepseek-v4-pro": {"images": True}})
    assert kernel.complete(Message.user(PNG), model="deepseek/deepseek-v4-pro").text


@pytest.mark.parametrize("extra", [{"n": 2}, {"stream": False}, {"model": "other"}])
def test_extra_body_cannot_change_what_a_call_is(sent, extra):
    with pytest.raises(LLMError, match="extra_body cannot change"):
        sent("chat/m", extra_body=extra)


def test_extra_body_adds_to_objects_and_tools(sent):
    extra = {"reasoning": {"summary": "detailed"}, "tools": [{"type": "web_search"}]}
    body = sent("responses/m", tools=[LOOK], reasoning_effort="low", extra_body=extra)
    assert body["reasoning"] == {"effort": "low", "summary": "detailed"}
    assert [tool["type"] for tool in body["tools"]] == ["function", "web_search"]
    assert body["store"] is False


def test_deepseek_thinks_as_asked(sent):
    assert "thinking" not in sent("deepseek/deepseek-flash")
    off = sent("deepseek/deepseek-flash", reasoning_effort="off", temperature=0)
    assert (off["thinking"], "reasoning_effort" in off) == ({"type": "disabled"}, False)
    on = sent("deepseek/deepseek-flash", reasoning_effort="max")
    assert (on["thinking"], on["reasoning_effort"]) == ({"type": "enabled"}, "max")


def test_output_uses_the_best_means_that_the_model_has(sent, server):
    server.answers('{"name": "Lima"}')
    known, unknown = sent("chat/gpt-6-sol", output=City), sent("chat/m", output=City)
    deepseek = sent("deepseek/deepseek-flash", output=City)
    assert known["response_format"] == unknown["response_format"]
    assert known["response_format"]["json_schema"]["strict"] is True
    assert deepseek["response_format"] == {"type": "json_object"}
    assert ["JSON" in body["messages"][0]["content"] for body in (known, unknown, deepseek)] == [
        False,
        True,
        True,
    ]


def test_output_that_strict_mode_cannot_express_is_still_asked_for(sent, server):
    server.answers('{"a": 1}')
    assert sent("responses/gpt-6-sol", output=dict[str, int])["text"]["format"]["strict"] is False
    claude = sent("anthropic/claude-opus-5", output=dict[str, int])
    assert "JSON Schema" in claude["system"]
    assert "output_config" not in claude


def test_anthropic_caches_conversations_and_not_lone_questions(sent, connect, server):
    history = ["Hi", Message.assistant("Hello."), "More"]
    assert "cache_control" not in sent("anthropic/m")
    assert sent("anthropic/m", history)["cache_control"] == {"type": "ephemeral"}
    with Kernel(
        {"anthropic": {"base_url": server.url, "api_key_env": None, "prompt_cache": False}}
    ) as kernel:
        kernel.complete(history, model="anthropic/m")
    assert "cache_control" not in server.requests[-1].body


def test_anthropic_sampling_goes_with_the_version_that_takes_it(sent, server):
    sent("anthropic/claude-opus-4-6")
    assert sent("anthropic/claude-opus-4-6", temperature=0)["temperature"] == 0
    versions = [request.headers["anthropic-version"] for request in server.requests]
    assert versions == ["2026-10-21", "2023-06-01"]


def test_a_lone_surrogate_is_replaced_on_the_way_out(sent, server, protocol):
    sent(f"{protocol}/m", "half \ud83d")
    assert "half \ufffd".encode() in server.requests[0].content


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic", "gemini"])
def test_a_body_with_large_images_is_like_one_with_small(kernel, server, protocol):
    def sent(*sizes):
        data = [letter * size for letter, size in zip("ABC", sizes, strict=True)]
        images = [Image(f"data:image/png;base64,{each}") for each in data]
        extra_body = {"odd": [{}, [], {'"': ["é", None]}]}
        kernel.complete(Message.user("See", *images), model=f"{protocol}/m", extra_body=extra_body)
        content = server.requests[-1].content.decode()
        assert json.loads(content)["odd"] == extra_body["odd"]
        for each in data:
            content = content.replace(each, each[0])
        return content

    assert sent(3_000_000, 600_000, 600_000) == sent(8, 8, 8)
