import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmbay import Kernel, LLMError, Tool, Usage, Verbatim, sent_name
from llmbay_llm_cache import Cache
from llmbay_testing import ScriptedModel

LOOK, PEEK = (Tool(name, "Looks.", {"type": "object"}) for name in ("look", "peek"))


def kernel_of(model, *plugins, facts=None, **sections):
    sections |= {"model": "scripted/m", "scripted": {"models": {"m": facts or {}}}}
    return Kernel(sections, [model, *plugins], discover=False)


@pytest.fixture
def model():
    return ScriptedModel()


@pytest.fixture
def kernel(model):
    with kernel_of(model) as kernel:
        yield kernel


@pytest.mark.parametrize(
    ("written", "reasoning", "text"),
    [
        ("\n<think>a < b </th</think>\n\nHam <think>", "a < b </th", "Ham <think>"),
        ("<think></think>Ham", "", "Ham"),
        ("Use <think>x</think>", "", "Use <think>x</think>"),
        (" <thing>", "", " <thing>"),
        ("<thi", "", "<thi"),
    ],
)
@settings(max_examples=15)
@given(cuts=st.sets(st.integers(1, 40)))
def test_only_a_leading_think_block_is_reasoning(kernel, model, written, reasoning, text, cuts):
    edges = [0, *sorted(cuts), 99]
    model.answers(*(written[start:stop] for start, stop in pairwise(edges)))
    with kernel.stream("Hi") as stream:
        shown = "".join(stream.text())
    assert (stream.reply.reasoning, stream.reply.text, shown) == (reasoning, text, text)


def test_thinking_is_not_output_and_is_no_answer_if_it_never_ends(kernel, model):
    model.answers("<think>[0]</think>[1]").answers("<think>Hm </", finish="length")
    assert kernel.complete("Hi", output=list[int]).output == [1]
    cut = kernel.complete("Hi")
    assert (cut.reasoning, cut.text, cut.whole) == ("Hm </", "", False)


@pytest.mark.parametrize(
    "text",
    [
        'I will look.\n<tool_call>\n{"name": "look", "arguments": {}}\n</tool_call>',
        "<tool_call>\n<function=look>\n</function>\n</tool_call>",
        "<tool_call>look\n<arg_key>at</arg_key>",
        '<\uff5cDSML\uff5cinvoke name="look">',
        "<\uff5ctool\u2581call\u2581begin\uff5c>look<\uff5ctool\u2581sep\uff5c>{}",
        "<|tool_call_begin|>functions.look:0<|tool_call_argument_begin|>{}",
        "<|channel|>commentary to=functions.look <|message|>{}",
        '<|python_tag|>{"name": "look"}',
        "[TOOL_CALLS]look[ARGS]{}",
        '{"name": "look", "parameters": {}}',
        '```json\n{\n  "name": "look",\n  "arguments": {}\n}\n```',
        '[look(at="sea")]',
        '```tool_code\nprint(default_api.look(at="sea"))\n```',
        'Let me see.\n{"name": "look", "arguments": {}}',
        '<function_call> {"name": "look", "arguments": {}} </function_call>',
        '{"tool_calls": [{"id": "1", "function": {"name": "look", "arguments": "{}"}}]}',
        '{"arguments": {"at": "sea"}, "name": "look"}',
    ],
)
@pytest.mark.parametrize("output", [None, list[int], {"type": "json_object"}])
def test_a_call_written_as_text_is_no_answer(kernel, model, text, output):
    model.answers(text)
    with pytest.raises(LLMError, match="wrote a tool call as text") as raised:
        kernel.complete("Hi", tools=[LOOK], output=output)
    assert (raised.value.code, raised.value.retryable) == ("invalid_output", True)
    assert kernel.complete("Hi").text == text


@pytest.mark.parametrize(
    "text",
    [
        "A call of look is wrapped in <tool_call> tags.",
        'Like this:\n```\n<tool_call>{"name": "look"}</tool_call>\n```',
        "Llama writes `<function=look>`.",
        '{"name": "Ida", "arguments": {}}',
        'I would send {"name": "look", "arguments": {}} for that.',
        'Like this:\n```json\n{"name": "look", "arguments": {}}\n```',
        "look(at) takes a place (or none)",
    ],
)
def test_an_answer_about_calls_is_an_answer(kernel, model, text):
    model.answers(text)
    assert kernel.complete("Hi", tools=[LOOK]).text == text


def test_a_leaked_call_is_known_by_the_name_that_the_model_was_given(kernel, model):
    model.answers(f'{{"name": "{sent_name("sea.look")}", "arguments": {{}}}}')
    with pytest.raises(LLMError, match="wrote a tool call as text"):
        kernel.complete("Hi", tools=[Tool("sea.look")])


@pytest.mark.parametrize(
    "value", [{"name": "look", "arguments": {}}, {"name": '<tool_call>{"name": "look"}'}]
)
def test_output_may_describe_or_quote_a_call(kernel, model, value):
    model.answers(json.dumps(value))
    schema = {"type": "object", "properties": {name: {} for name in value}}
    assert kernel.complete("Hi", tools=[LOOK], output=schema).output == value


@pytest.mark.parametrize(
    ("choice", "calls"), [("required", []), ("look", []), ("look", [("peek",)])]
)
def test_a_call_that_was_demanded_must_come(kernel, model, choice, calls):
    model.answers("Forty.", calls=calls)
    with pytest.raises(LLMError, match="made no such call") as raised:
        kernel.complete("Hi", tools=[LOOK, PEEK], tool_choice=choice)
    assert not raised.value.retryable


@pytest.mark.parametrize(
    ("choice", "runnable"), [("none", []), ("look", ["look"]), ("required", ["look", "peek"])]
)
def test_a_call_that_was_forbidden_cannot_be_run(kernel, model, choice, runnable):
    model.answers(calls=[("look",), ("peek",)])
    calls = kernel.complete("Hi", tools=[LOOK, PEEK], tool_choice=choice).tool_calls
    assert [call.name for call in calls if not call.error] == runnable


@pytest.mark.parametrize("prompt", ["tide " * 4000, "潮汐表" * 4000, '{"a":1,"b":2}' * 1000])
def test_a_prompt_that_the_server_cut_is_an_overflow(kernel, model, prompt):
    model.answers("Noon.", usage=Usage(2050, 2))
    assert kernel.complete(prompt).whole
    with kernel_of(model, facts={"cuts_prompts": True}) as wary:
        with pytest.raises(LLMError, match="read 2,050 tokens") as raised:
            wary.complete(prompt)
        assert raised.value.code == "context_overflow"
        model.answers("Noon.", usage=Usage(4000, 2))
        assert wary.complete(prompt).whole


def test_one_call_can_do_without_tidying_and_is_cached_apart(model):
    model.answers("<think>Hm.</think>Ham")
    with kernel_of(model, Cache, cache={"mode": "record"}) as kernel:
        assert kernel.complete("Hi").text == "Ham"
        assert kernel.complete("Hi", context=[Verbatim()]).text == "<think>Hm.</think>Ham"
        assert kernel.complete("Hi", tools=[LOOK], tool_choice="look", context=[Verbatim()]).whole
