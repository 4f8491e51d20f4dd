import sys

import pytest

from llmbay import LLMError, Usage
from llmbay_conversation import Conversation, SpendingCapReached, Totals
from llmbay_testing import Answer
from llmbay_tokens import Fitting, count, estimate

PRICED = {"models": {"a": {"price": {"input": 1000, "output": 2000}}}}  # 0.1 and 0.2 cents a token
LONG = "All work and no play. " * 100


def look():
    return "seen"


def sizes(kernel, model):
    return [count(kernel, request.messages).tokens for request in model.requests]


def test_a_long_conversation_is_fitted_and_its_history_stays_whole(make_kernel, model):
    kernel = make_kernel(scripted={"models": {"a": {"context_window": 4000}}})
    model.answers("Noted.", usage=None)
    chat = Conversation(kernel)
    for number in range(12):
        chat.run(f"{number} {LONG}")

    assert max(sizes(kernel, model)) < 4000 < count(kernel, chat.messages).tokens
    assert model.requests[-1].messages[-1].text == f"11 {LONG}"
    assert len(chat.messages) == 24
    assert chat.journal()[-1]["reply"]["records"][0]["kind"] == "fit"


@pytest.mark.parametrize("context", [[], [Fitting(budget=50_000)]])
def test_after_an_overflow_it_fits_tighter_and_tries_once_more(kernel, model, context):
    history = [{"role": role, "content": LONG} for role in ["user", "assistant"] * 10]
    model.fails("context_overflow").answers("Fits.", usage=None).fails("context_overflow")
    chat = Conversation(kernel, context=context)

    assert chat.run([*history, "And now?"]).text == "Fits."
    refused, accepted = sizes(kernel, model)
    assert accepted < 0.75 * refused
    with pytest.raises(LLMError, match="scripted failure"):
        chat.run("More")
    assert len(model.requests) == 4


@pytest.mark.parametrize("setting", [False, True])
def test_without_fitting_an_overflow_is_an_error(make_kernel, model, setting):
    kernel = make_kernel(
        scripted={"models": {"a": {"context_window": 500}}}, tokens={"fit": setting}
    )
    model.fails("context_overflow")
    with pytest.raises(LLMError, match="scripted failure"):
        Conversation(kernel, fit=False).run([LONG, LONG, LONG])
    assert [len(request.messages) for request in model.requests] == [3]


def test_totals_add_up_and_an_unknown_cost_is_none(make_kernel, model):
    kernel = make_kernel(scripted=PRICED)
    model.answers(calls=[("look",)], usage=Usage(100, 10)).answers("Done.", usage=Usage(200, 20))
    Conversation(kernel, "job", tools=[look]).run("Go")

    chat = Conversation(kernel, "job", model="scripted/unpriced")
    assert chat.totals == Totals(2, Usage(300, 30), pytest.approx(0.36))
    chat.run("More")
    assert chat.totals == Totals(3, Usage(500, 50), None)


def test_the_cap_stops_the_loop_and_holds_after_reopening(make_kernel, model):
    kernel = make_kernel(scripted=PRICED)
    model.answers(calls=[("look",)], usage=Usage(100, 100))
    for prompt in ("Go", None):
        with pytest.raises(SpendingCapReached, match=r"spent \$0.9 of its max_cost of \$0.91"):
            Conversation(kernel, "job", tools=[look], max_cost=0.91).run(prompt)
    assert len(model.requests) == 3

    model.answers("Done.")
    assert Conversation(kernel, "job", tools=[look], max_cost=2).run().text == "Done."


@pytest.mark.parametrize(
    ("name", "prompt", "words"),
    [("scripted/unpriced", "Hi", "no known price"), ("scripted/a", LONG * 3, "input alone")],
    ids=["no price", "dear prompt"],
)
def test_nothing_is_sent_that_the_cap_cannot_cover(make_kernel, model, name, prompt, words):
    with pytest.raises(SpendingCapReached, match=words):
        Conversation(make_kernel(scripted=PRICED), model=name, max_cost=1).run(prompt)
    assert model.requests == []


def test_a_reply_without_usage_stops_a_capped_conversation(make_kernel, model):
    model.answers(calls=[("look",)], usage=None)
    with pytest.raises(SpendingCapReached, match="without usage"):
        Conversation(make_kernel(scripted=PRICED), tools=[look], max_cost=100).run("Go")
    assert len(model.requests) == 1


def test_answers_that_broke_off_count_against_the_cap(make_kernel, model):
    model.answers(LONG, "end", hold_after=1)
    chat = Conversation(make_kernel(scripted=PRICED), max_cost=0.5)
    with chat.stream("Go") as turn:
        next(turn.text())
    assert chat.totals.usage.estimated
    with pytest.raises(SpendingCapReached):
        chat.run()


def test_an_attempt_that_broke_off_is_in_the_totals_once(make_kernel, model):
    kernel = make_kernel(scripted=PRICED)
    model.answers("high" * 10, "end", cut_after=1).answers("Done.", usage=Usage(100, 100))
    Conversation(kernel, "job", max_cost=9).run("Tide")
    assert Conversation(kernel, "job").totals.usage == Usage(105, 110, estimated=True)


def test_retries_of_an_answer_that_breaks_off_stop_at_the_cap(make_kernel, model):
    model.answers(LONG, "end", cut_after=1)
    with pytest.raises(SpendingCapReached):
        Conversation(make_kernel(scripted=PRICED), max_cost=0.5).run("Go")
    assert len(model.requests) == 1


def test_refused_requests_cost_nothing(make_kernel, model):
    chat = Conversation(make_kernel(scripted=PRICED), max_cost=1)
    model.fails("auth")
    for prompt in (LONG, None, None, None):
        with pytest.raises(LLMError, match="scripted failure"):
            chat.run(prompt)


def test_a_cap_needs_a_price_for_every_model_of_a_task(make_kernel, model):
    tasks = {"one": {"models": ["scripted/a"]}, "two": {"models": ["scripted/a", "scripted/b"]}}
    chat = Conversation(make_kernel(scripted=PRICED, router={"tasks": tasks}), max_cost=1)
    chat.select("task/two")
    with pytest.raises(SpendingCapReached, match="scripted/b has no known price"):
        chat.run("Hi")
    chat.select("task/one")
    assert chat.run().model == "scripted/a"


def test_attempts_whose_answers_were_not_used_count_in_the_totals_and_the_cap(make_kernel, model):
    kernel, each = make_kernel(scripted=PRICED), Usage(100, 100)
    model.answers("", usage=each).answers("Hello.", usage=each)
    model.answers("Not JSON", usage=each).fails("auth")
    chat = Conversation(kernel, "job", max_cost=2)
    chat.run("Hi")
    with pytest.raises(LLMError, match="scripted failure"):
        chat.run("Count", output=list[int])

    assert Conversation(kernel, "job").totals == Totals(1, Usage(300, 300), pytest.approx(0.9))
    with pytest.raises(SpendingCapReached, match=r"spent \$0.9 of"):
        Conversation(kernel, "job", max_cost=0.91).run()


def test_a_fitted_conversation_replays_from_the_cache(make_kernel, model):
    model.responds(lambda request: Answer(["Noted."], usage=Usage(estimate(request) * 3 // 2, 1)))
    small = {"models": {"a": {"context_window": 5000}}}
    for mode in ("record", "replay"):
        chat = Conversation(make_kernel(scripted=small, cache={"mode": mode}))
        replies = [chat.run(f"{number} {LONG}") for number in range(6)]
    assert (replies[-1].records[0].kind, len(model.requests)) == ("fit", 6)


@pytest.mark.parametrize("earlier", [[], ["Hello"]], ids=["first", "later"])
def test_a_prompt_that_is_too_big_gives_way_to_the_next(make_kernel, model, earlier):
    kernel = make_kernel(scripted={"models": {"a": {"context_window": 500}}})
    chat = Conversation(kernel, "job")
    for prompt in earlier:
        chat.run(prompt)
    with pytest.raises(LLMError, match="a new one will take its place"):
        chat.run(LONG)
    Conversation(kernel, "job").run("Shorter")
    assert [m.text for m in model.requests[-1].messages[::2]] == [*earlier, "Shorter"]


def test_a_prompt_that_was_too_big_stays_once_another_model_has_taken_it(make_kernel, model):
    chat = Conversation(make_kernel(scripted={"models": {"a": {"context_window": 500}}}))
    with pytest.raises(LLMError, match="has room for"):
        chat.run(LONG)
    chat.select("scripted/large")
    chat.run()
    chat.run("More")
    assert [m.text for m in chat.messages[::2]] == [LONG, "More"]


def test_list_prices_are_loaded_only_when_a_cost_is_read(make_kernel, model, monkeypatch):
    kernel = make_kernel(scripted={"base_url": "https://api.openai.com/v1"})  # never contacted
    model.answers("Hello.", usage=Usage(1000, 100))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "genai_prices", None)
        Conversation(kernel, "job", model="scripted/gpt-4o").run("Hi")
    moved = Conversation(make_kernel(), "job")
    assert moved.totals.cost == moved.journal()[-1]["cost"] == pytest.approx(0.0035)


def test_a_rejected_answer_is_in_the_totals_before_its_repair_is_sent(make_kernel, model):
    kernel, seen = make_kernel(scripted=PRICED), []

    def repaired(request):
        seen.append(Conversation(kernel, "job").totals.usage)  # as if this process had died
        return Answer(["[1]"], usage=Usage(10, 10))

    model.answers("Not JSON", usage=Usage(100, 100)).responds(repaired)
    chat = Conversation(kernel, "job")
    assert chat.run("Count", output=list[int]).output == [1]
    assert (seen, chat.totals.usage) == ([Usage(100, 100)], Usage(110, 110))


def test_a_repair_that_the_cap_cannot_cover_is_not_sent(make_kernel, model):
    model.answers("Not JSON", usage=Usage(100, 500))
    chat = Conversation(make_kernel(scripted=PRICED), max_cost=1)
    with pytest.raises(SpendingCapReached):
        chat.run("Count", output=list[int])
    assert (len(model.requests), chat.totals.usage) == (1, Usage(100, 500))


def test_a_step_that_is_left_during_its_repair_keeps_both_attempts(make_kernel, model):
    model.answers("Not JSON", usage=Usage(100, 100)).answers("[1,", "2]", hold_after=1)
    chat = Conversation(make_kernel(scripted=PRICED), "job")
    with chat.stream("Count", output=list[int], restart=True) as turn:
        next(event for event in turn if getattr(event, "text", None) == "[1,")
    assert (chat.totals.usage.output_tokens, chat.totals.usage.estimated) == (101, True)


@pytest.mark.parametrize("name", [None, "boss"])
def test_conversations_that_overlap_share_the_room_under_a_cap(make_kernel, model, name):
    free = {"price": {"input": 0, "output": 0}}
    kernel = make_kernel(scripted={"models": PRICED["models"] | {"free": free}})
    clerk = Conversation(kernel, model="scripted/a").as_tool("clerk", "Reads.", concurrent=True)
    model.answers(calls=[("clerk", {"prompt": LONG})] * 8).answers("Read.", usage=Usage(900, 0))
    boss = Conversation(kernel, name, model="scripted/free", tools=[clerk], max_cost=1.2)
    with pytest.raises(SpendingCapReached):
        boss.run("Go")
    assert boss.totals.cost == pytest.approx(0.9)


@pytest.mark.parametrize("name", ["max_cost", "max_steps"])
@pytest.mark.parametrize("value", ["5", -1])
def test_a_budget_that_is_no_amount_is_refused_by_name(kernel, name, value):
    with pytest.raises(LLMError, match=f"{name} must be .*, not {value!r}"):
        Conversation(kernel, **{name: value})
