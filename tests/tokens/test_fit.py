from itertools import pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from llmbay import (
    AsyncKernel,
    Image,
    LLMError,
    Message,
    Reasoning,
    Tool,
    ToolCall,
    ToolResult,
    paired,
)
from llmbay_tokens import afit, count, fit

PIECES = ["word ", "错误的结果。", "x = f(1)\n", "ERROR: no\n", "<|end|>", "🙂", " ", "\n"]
texts = st.builds(str.__mul__, st.sampled_from(PIECES), st.sampled_from([0, 1, 3, 10, 40, 300]))
images = st.just(Image("data:image/png;base64,"))


@st.composite
def turns(draw):
    kind = draw(st.sampled_from(["system", "user", "user", "answer", "calls", "calls", "calls"]))
    if kind != "calls":
        make = {"system": Message.system, "user": Message.user, "answer": Message.assistant}[kind]
        return [make(draw(texts))]
    calls = [ToolCall(f"call_{n}", "run") for n in range(draw(st.integers(1, 3)))]
    contents = st.lists(texts | texts.map(lambda text: text * 5) | images, max_size=2)
    results = [ToolResult(call.id, draw(contents), draw(st.booleans())) for call in calls]
    groups = [results] if draw(st.booleans()) else [[result] for result in results]
    asking = Message.assistant(Reasoning(draw(texts)), *calls)
    return [asking, *(Message("tool", tuple(group)) for group in groups)]


@pytest.mark.parametrize("counter", ["estimate", "o200k_base", "template"])
def test_any_history_comes_out_valid_and_within_budget_or_raises(
    kernel_with, byte_tokenizer, counter
):
    kernel = kernel_with(tokenizer=byte_tokenizer() if counter == "template" else counter)
    outcomes = set()

    @settings(max_examples=60)
    @given(st.lists(turns(), min_size=1, max_size=14), st.integers(1, 60), *[st.booleans()] * 3)
    @example([[Message.user("Hi")]], 1, False, False, False)
    def check(all_turns, hundreds, with_tools, shorten_system, summarize):
        history, budget = [m for turn in all_turns for m in turn], hundreds * 100
        tools = [Tool("run")] if with_tools else []
        how = {"tools": tools, "shorten_system": shorten_system, "summarize": summarize}
        try:
            fitted = fit(kernel, history, budget=budget, **how)
        except LLMError as error:
            outcomes.add(error.code)
            return
        outcomes.update(cut.action for cut in fitted.cuts)
        paired(tuple(fitted.messages))
        assert count(kernel, fitted.messages, tools=tools).tokens == fitted.tokens <= budget

        kept = set(map(id, fitted.messages))
        users = [message for message in history if message.role == "user"]
        latest = [turn[0] for turn in all_turns if turn[0].role != "system"][-1:]
        systems = [m for m in history if m.role == "system" and not shorten_system]
        assert kept >= set(map(id, [*users[:1], *users[-1:], *latest, *systems]))
        new = [message for message in fitted.messages if id(message) not in set(map(id, history))]
        assert len(new) == len(fitted.cuts)
        assert all("[... " in message.text for message in new)
        cut = {position for cut in fitted.cuts for position in cut.positions}
        untouched = [m for position, m in enumerate(history) if position not in cut]
        assert [m for m in fitted.messages if id(m) not in set(map(id, new))] == untouched

    check()
    assert outcomes == {"context_overflow", "shortened", "dropped", "summarized"}


def test_a_history_that_fits_is_left_alone(kernel_with, chat):
    fitted = fit(kernel_with(context_window=8000), chat(3))
    assert (fitted.messages, fitted.cuts) == (chat(3), [])


def test_the_output_and_a_margin_are_kept_free(kernel_with, chat):
    fitted = fit(kernel_with(context_window=2000), chat(50), max_tokens=900)
    assert (fitted.budget, fitted.max_tokens) == (1000, 900)
    assert fit(kernel_with(context_window=9000, max_input=1000), chat(50)).budget == 950


def test_the_oldest_tool_results_go_first_and_keep_head_tail_and_errors(kernel_with, agent_run):
    kernel, history = kernel_with(), agent_run(6)
    fitted = fit(kernel, history, budget=count(kernel, history).tokens - 100)
    assert [(cut.action, *cut.positions) for cut in fitted.cuts] == [
        ("shortened", 3),
        ("shortened", 5),
    ]
    lines = fitted.messages[3].text.splitlines()
    assert (lines[0], lines[-1]) == ("compiled unit 0 of step 0", "compiled unit 399 of step 0")
    assert "ERROR: no space left in step 0" in lines
    assert len(lines) < 100


def test_the_latest_result_gets_the_room_that_is_left(kernel_with, agent_run):
    fitted = fit(kernel_with(), agent_run(1, lines=5000), budget=4000)
    assert 3600 < fitted.tokens <= 4000


def test_middle_turns_are_dropped_and_the_roles_still_alternate(kernel_with, chat):
    history = chat(50)
    fitted = fit(kernel_with(), history, budget=1000)
    (cut,) = fitted.cuts
    assert fitted.messages[:2] + fitted.messages[3:] == history[:2] + history[cut.positions.stop :]
    assert f"{len(cut.positions)} earlier messages cut" in fitted.messages[2].text
    assert all(a.role != b.role for a, b in pairwise(fitted.messages))
    assert fitted.tokens > 600


@pytest.mark.parametrize("kind", ["chat", "agent"])
def test_the_prefix_changes_only_now_and_then(kernel_with, chat, agent_run, kind):
    kernel, history = kernel_with(), chat(150) if kind == "chat" else agent_run(150, lines=12)
    sent = [fit(kernel, history[:end], budget=8000).messages for end in range(4, 303, 2)]
    changes = sum(after[: len(before)] != before for before, after in pairwise(sent))
    assert 3 <= changes <= 12


def test_the_system_prompt_is_touched_only_on_request(kernel_with):
    kernel, history = kernel_with(), [Message.system("Obey the rules. " * 500), "Hi"]
    with pytest.raises(LLMError, match=r"takes more: the system prompt 2,\d+") as raised:
        fit(kernel, history, budget=500)
    assert raised.value.code == "context_overflow"
    assert "cut" in fit(kernel, history, budget=500, shorten_system=True).messages[0].text


@pytest.mark.parametrize(
    ("culprit", "messages", "tools"),
    [
        ("the first task", ["word " * 900, "Hi"], []),
        ("the latest turn", ["Hi", "word " * 900], []),
        ("the tools", ["Hi"], [Tool("run", "word " * 900)]),
    ],
)
def test_an_overflow_says_what_is_too_big(kernel_with, culprit, messages, tools):
    with pytest.raises(LLMError, match=f"takes more: {culprit}"):
        fit(kernel_with(context_window=1000), messages, tools=tools)


def test_an_unknown_window_and_a_broken_history_are_refused(kernel_with):
    with pytest.raises(LLMError, match="context_window"):
        fit(kernel_with(), "Hi")
    with pytest.raises(LLMError, match="no such call"):
        fit(kernel_with(), ["Hi", Message.tool_result("lost", "42")], budget=500)


def test_a_summary_is_made_once_and_the_next_builds_on_it(kernel_with, scripted_model, chat):
    kernel, asked = kernel_with(), scripted_model.requests
    scripted_model.answers("They chose Cusco.")
    fitted = fit(kernel, chat(40), budget=2000, summarize=True)
    assert fitted.messages[2].text.endswith("They chose Cusco.")
    read = "".join(request.messages[0].text for request in asked)
    assert all(chat(40)[i].text in read for i in fitted.cuts[0].positions)
    assert all(count(kernel, request.messages).tokens <= 2000 for request in asked)

    asked.clear()
    assert fit(kernel, chat(40), budget=2000, summarize=True) == fitted
    assert asked == []
    fit(kernel, chat(46), budget=2000, summarize=True)
    assert "They chose Cusco." in asked[0].messages[0].text
    assert "Answer 0." not in asked[0].messages[0].text


def test_a_summary_is_its_tenants_own(kernel_with, scripted_model, chat):
    kernel, asked = kernel_with(), scripted_model.requests
    url = "http://127.0.0.1:1"  # a name only: the model is in process
    for tenant, base_url in [("acme", url), ("acme", None), ("bolt", None), (None, None)]:
        asked.clear()
        whose = {"tenant": tenant, "base_url": base_url, "api_key": f"key of {tenant}"}
        fit(kernel, chat(40), budget=2000, summarize=True, **whose)
        sent = {(each.tenant, each.own.base_url, each.own.key.reveal()) for each in asked}
        assert sent == {tuple(whose.values())}


async def test_async_code_awaits_its_summary(kernel_with, scripted_model, chat):
    kernel = kernel_with(kind=AsyncKernel)
    scripted_model.answers("A summary that runs on. " * 500)
    fitted = await afit(kernel, chat(40), budget=2000, summarize=True)
    assert fitted.cuts[0].action == "summarized"
    assert fitted.tokens <= 2000
    with pytest.raises(TypeError, match="afit"):
        fit(kernel, chat(40), budget=2000, summarize=True)
