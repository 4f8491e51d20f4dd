import array
import asyncio
import contextvars
import datetime
import sys
import threading

import msgspec
import pydantic
import pytest

from llmbay import Done, Finish, Image, LLMError, Message, TextDelta, Tool, ToolCall, Usage
from llmbay_conversation import (
    AsyncConversation,
    Conversation,
    StepFinished,
    StepLimitReached,
    StepStarted,
    ToolFinished,
    ToolStarted,
)


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


ADD = ("add", {"a": 2})


def test_a_turn_steps_until_the_model_stops(kernel, model, results):
    model.answers(calls=[ADD]).answers(calls=[("add", {"a": 3, "b": 4})]).answers("Seven.")
    chat = Conversation(kernel, tools=[add], system="Be exact.")

    assert chat.run("Sum?").text == "Seven."

    assert results() == [("3", False), ("7", False)]
    assert model.requests[-1].messages[0] == Message.system("Be exact.")
    assert [m.role for m in chat.messages] == ["user", *["assistant", "tool"] * 2, "assistant"]


def test_a_stream_yields_deltas_tool_starts_and_results(kernel, model):
    model.answers("Adding.", calls=[ADD]).answers("Th", "ree.").answers("A", calls=[ADD])
    model.answers("B")
    chat = Conversation(kernel, tools=[add])

    with chat.stream("Sum?") as turn:
        events = [event for event in turn if type(event).__name__ != "ToolCallDelta"]

    assert [type(event) for event in events] == [
        *(StepStarted, TextDelta, StepFinished, ToolStarted, ToolFinished),
        *(StepStarted, TextDelta, TextDelta, StepFinished, Done),
    ]
    assert (events[3].call.arguments, events[4].result.text) == ({"a": 2, "b": 1}, "3")
    assert turn.reply.text == "Three."
    assert "".join(chat.stream("Again?").text()) == "A\n\nB"


async def test_concurrent_calls_run_side_by_side_and_report_in_call_order(kernel, model, results):
    all_running, second_done = threading.Barrier(3, timeout=10), threading.Event()

    def first():
        all_running.wait()
        return second_done.wait(10)

    def second():
        all_running.wait()
        return "second"

    async def third():  # would never start if the others blocked the loop
        await asyncio.to_thread(all_running.wait)
        while not any(message.role == "tool" for message in chat.messages):
            await asyncio.sleep(0.001)
        second_done.set()
        return "third"

    model.answers(calls=[("first",), ("second",), ("third",)]).answers("Done.")
    chat = AsyncConversation(kernel.aio, "parallel", tools=[first, second, third], concurrent=True)
    await chat.run("Go")

    assert results() == [("true", False), ("second", False), ("third", False)]


def test_bad_calls_and_failing_tools_become_error_results(kernel, model, results):
    def broken():
        raise OSError("disk full")

    def quits():
        sys.exit(2)

    async def cancelled():
        raise asyncio.CancelledError("its job")

    calls = [("add", '{"a": '), ("add", {"a": "x"}), ("mul",), ("broken",), ("quits",)]
    model.answers(calls=[*calls, ("cancelled",), ADD]).answers("Done.")
    Conversation(kernel, tools=[add, broken, quits, cancelled]).run("Go")

    *failures, neighbour = results()
    expected = ["JSON", "'a' must be", "no tool named", "OSError", "SystemExit", "CancelledError"]
    for (text, is_error), words in zip(failures, expected, strict=True):
        assert is_error
        assert words in text
    assert neighbour == ("3", False)


class Point(pydantic.BaseModel):
    x: int


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, "(no output)"),
        (0, "0"),
        ({"città": [Point(x=1)]}, '{"città":[{"x":1}]}'),
        (datetime.date(2024, 2, 1), '"2024-02-01"'),
        (Usage(1, 2), msgspec.json.encode(Usage(1, 2)).decode()),
        (array.array("i", [1]), "[1]"),
        ("half \ud83d", "half \ufffd"),
        (["half \ud83d"], '["half \ufffd"]'),
    ],
)
def test_whatever_a_tool_returns_reaches_the_model(kernel, model, results, value, text):
    def give():
        return value

    model.answers(calls=[("give",)]).answers("Done.")
    Conversation(kernel, "values", tools=[give]).run("Go")
    assert results() == [(text, False)]


def test_a_tool_gets_typed_arguments_and_the_callers_context(kernel, model):
    user, picture = contextvars.ContextVar("user"), Image.load(b"\x89PNG...")

    def draw(at: Point):
        return [f"{user.get()} {at.x}", picture]

    user.set("me")
    model.answers(calls=[("draw", {"at": {"x": 4}})]).answers("Done.")
    Conversation(kernel, tools=[draw]).run("Go")
    text, image = model.requests[-1].messages[-1].blocks[0].content
    assert (text.text, image) == ("me 4", picture)


def test_an_unknown_tool_is_not_retried_for_ever(kernel, model):
    model.answers(calls=[("sum",)]).answers(calls=[("plus",)])
    with pytest.raises(LLMError, match="no tool named 'plus'"):
        Conversation(kernel, tools=[add]).run("Go")
    assert len(model.requests) == 3


def test_the_step_limit_stops_a_turn_and_run_carries_on(kernel, model, results):
    model.answers(calls=[ADD]).answers(calls=[ADD]).answers("Done.")
    chat = Conversation(kernel, tools=[add], max_steps=2)
    with pytest.raises(StepLimitReached):
        chat.run("Go")
    assert (len(model.requests), chat.unfinished) == (2, True)
    assert chat.run().text == "Done."
    assert (len(results()), chat.unfinished) == (2, False)


@pytest.mark.parametrize("is_async", [False, True])
def test_only_true_approves_a_call(kernel, model, results, is_async):
    def approve(call):
        return [True, False, None, "Use smaller numbers."][call.arguments["a"]]

    async def approve_later(call):
        return approve(call)

    model.answers(calls=[("add", {"a": a}) for a in range(4)]).answers("Done.")
    Conversation(kernel, tools=[add], approve=approve_later if is_async else approve).run("Go")

    declined = "The user declined this call."
    assert results() == [
        ("1", False),
        (declined, True),
        (declined, True),
        (f"{declined} Use smaller numbers.", True),
    ]


def test_nothing_happens_ahead_of_a_blocking_reader(kernel, model, results):
    seen, ran = [], []

    async def act():
        ran.append(True)

    def approve(call):
        seen.append("asked")
        return True

    model.answers("I will ", "act.", calls=[("act",)]).answers("Done.")
    chat = Conversation(kernel, tools=[act], approve=approve)
    with chat.stream("Go") as turn:
        for event in turn:
            if type(event) is TextDelta:
                seen.append(event.text)
            elif type(event) is ToolStarted:
                break

    assert (seen, ran) == (["I will ", "act.", "asked"], [])
    chat.run("Never mind")
    assert ran == []
    assert "was not run" in results()[0][0]


@pytest.mark.parametrize(
    ("finish", "code"),
    [("length", "truncated"), ("content_filter", "content_filter"), ("refusal", "content_filter")],
)
def test_a_cut_or_refused_answer_does_not_finish_the_turn(kernel, model, finish, code):
    model.answers("The first ha", finish=finish).answers("The whole.")
    chat = Conversation(kernel)
    with pytest.raises(LLMError) as caught:
        chat.run("Go")
    assert (caught.value.code, caught.value.reply.text) == (code, "The first ha")
    assert chat.unfinished
    assert chat.messages[-1].interrupted
    assert chat.run(max_tokens=500).text == "The whole."
    assert chat.totals.usage.output_tokens == 14


def test_a_call_cut_by_the_token_limit_is_not_run(kernel, model, results):
    model.answers(calls=[ADD], finish="length").answers("Done.")
    Conversation(kernel, tools=[add]).run("Go")
    [(text, is_error)] = results()
    assert is_error
    assert "cut off" in text


def test_a_turn_can_end_in_checked_output_even_when_resumed(kernel, model):
    model.answers(calls=[ADD]).answers('{"x": "three"}').answers('{"x": 3}')
    assert Conversation(kernel, "job", tools=[add]).run("Go", output=Point).output == Point(x=3)
    assert Conversation(kernel, "job").run(output=Point).output == Point(x=3)
    assert len(model.requests) == 3


def test_a_forced_tool_choice_holds_for_the_first_step_only(kernel, model):
    model.answers(calls=[ADD]).answers("Done.")
    Conversation(kernel, tools=[add], temperature=0).run("Go", tool_choice="add")
    sent = [request.params.given() for request in model.requests]
    assert sent == [{"temperature": 0, "tool_choice": "add"}, {"temperature": 0}]


def test_a_tool_choice_forced_by_the_settings_holds_for_the_first_step_only(make_kernel, model):
    model.answers(calls=[ADD]).answers("Done.")
    Conversation(make_kernel(scripted={"tool_choice": "required"}), tools=[add]).run("Go")
    assert [request.params.tool_choice for request in model.requests] == ["required", "auto"]


def test_a_tool_choice_is_not_forced_again_when_a_turn_is_carried_on(kernel, model):
    model.answers(calls=[ADD]).answers("Done.").answers(calls=[ADD])
    chat = Conversation(kernel, tools=[add], tool_choice="add", max_steps=1)
    with pytest.raises(StepLimitReached):
        chat.run("Go")
    chat.run()
    with pytest.raises(StepLimitReached):
        chat.run("Again")
    assert [request.params.tool_choice for request in model.requests] == ["add", None, "add"]


@pytest.mark.parametrize(
    ("prompt", "options", "words"),
    [
        (None, {}, "no turn to carry on"),
        (" \n", {}, "not empty"),
        ([], {}, "not empty"),
        (["Hi", Message.assistant("Hello")], {}, "end with a user message"),
        ([Message.assistant(ToolCall("1", "add")), "Hi"], {}, "no result follows"),
        ("Hi", {"max_token": 5}, "you mean max_tokens"),
        ("Hi", {"model": "scripted/b"}, "select"),
    ],
)
def test_bad_input_is_refused_before_it_enters_the_history(kernel, prompt, options, words):
    chat = Conversation(kernel)
    with pytest.raises(LLMError, match=words):
        chat.run(prompt, **options)
    assert chat.journal() == []


def test_a_tool_that_could_not_be_run_is_refused_at_once(kernel):
    async def lines():
        yield "one"

    with pytest.raises(LLMError, match="is a generator"):
        Conversation(kernel, tools=[lines])
    with pytest.raises(LLMError, match="has no function"):
        Conversation(kernel, tools=[Tool("search")])


def test_a_call_that_only_its_vendor_understands_does_not_end_a_turn(kernel):
    async def backend(call):
        yield TextDelta("On it.")
        yield Finish("tool_calls", may_be_empty=True)

    kernel.register_adapter(backend, ["vendor"])
    with pytest.raises(LLMError, match="a conversation cannot answer"):
        Conversation(kernel, model="vendor/m").run("Go")
