import contextlib
import json

import pytest
from click.testing import CliRunner

from llmbay import (
    Document,
    Image,
    Kernel,
    LLMError,
    Message,
    Restart,
    SettingsError,
    TextDelta,
    Tool,
    ToolCall,
)
from llmbay_llm_router import explain
from llmbay_llm_router_cli import explain as explain_command
from llmbay_testing import ScriptedServer
from llmbay_tokens import Fitting, count, count_text, fit

ABLE = {
    **dict.fromkeys(["tools", "images", "documents", "schema"], True),
    "efforts": ["low", "high"],
    "context_window": 100_000,
    "max_output": 4000,
}
PICTURE = Message.user("What is this?", Image.load(b"\x89PNG"))
LONG = "word " * 5000


@pytest.fixture
def first():
    with ScriptedServer() as server:
        yield server


@pytest.fixture
def second():
    with ScriptedServer() as server:
        yield server


@pytest.fixture
def settings_for(first, second):
    """`task/job` lists first/a, which speaks Chat Completions, then second/b, Messages."""

    def make(a=ABLE, b=ABLE, **task):
        return {
            "model": "task/job",
            "router": {"tasks": {"job": {"models": ["first/a", "second/b"], **task}}},
            "retry": {"max_retries": 1, "initial_delay": 0},
            "openai": {"routes": {"first": {"base_url": f"{first.url}/v1", "models": {"a": a}}}},
            "anthropic": {"routes": {"second": {"base_url": second.url, "models": {"b": b}}}},
        }

    return make


@pytest.fixture
def kernel_for(settings_for):
    with contextlib.ExitStack() as stack:
        yield lambda *facts, **task: stack.enter_context(Kernel(settings_for(*facts, **task)))


def test_the_first_model_that_qualifies_answers(kernel_for, second):
    reply = kernel_for().complete(PICTURE)
    assert (reply.model, second.requests) == ("first/a", [])
    assert reply.records[0].data["reason"] == "first/a has what is needed"


@pytest.mark.parametrize("known", [True, False], ids=["absent", "unknown"])
@pytest.mark.parametrize(
    ("fact", "absent", "messages", "options", "task"),
    [
        ("tools", False, "Hi", {"tools": [Tool("run")]}, {}),
        ("tools", False, "Hi", {}, {"needs": ["tools"]}),
        ("images", False, PICTURE, {}, {}),
        ("documents", False, Message.user(Document.load(b"%PDF-")), {}, {}),
        ("schema", False, "Hi", {"output": {"type": "object"}}, {}),
        ("efforts", ["low"], "Hi", {"reasoning_effort": "high"}, {}),
        ("efforts", [], "Hi", {}, {"needs": "effort"}),
        ("context_window", 8000, LONG, {}, {}),
        ("context_window", 8000, "Hi", {}, {"window": 50_000}),
    ],
    ids=lambda value: value[:14] if isinstance(value, str) else "",
)
def test_a_model_that_lacks_something_is_passed_over(
    kernel_for, first, second, fact, absent, messages, options, task, known
):
    second.answers("{}")
    kernel = kernel_for(ABLE | {fact: absent if known else None}, **task)
    reply = kernel.complete(messages, **options)
    assert (reply.model, first.requests) == ("second/b", [])
    (lack,) = reply.records[0].data["lacking"]["first/a"]
    assert fact.removeprefix("context_").rstrip("s") in lack
    assert ("not known" in lack) != known


def test_the_window_must_hold_the_output_too(kernel_for):
    kernel = kernel_for(ABLE | {"context_window": 4000})
    assert kernel.complete("word " * 500, max_tokens=100).model == "first/a"
    assert kernel.complete("word " * 500, max_tokens=3900).model == "second/b"


def test_a_short_request_needs_no_stated_window(kernel_for):
    assert kernel_for({}).complete("Hi").model == "first/a"


def test_a_history_is_cut_only_if_no_model_holds_it_whole(kernel_for):
    small, history = ABLE | {"context_window": 2000}, ["Hi", LONG, "And?"]
    assert kernel_for(small).complete(history, context=[Fitting()]).model == "second/b"
    reply = kernel_for(small, small).complete(history, context=[Fitting()])
    assert (reply.model, [record.kind for record in reply.records]) == ("first/a", ["route", "fit"])


def test_if_none_qualifies_the_error_lists_what_each_lacks(kernel_for, first, second):
    kernel = kernel_for({"images": False}, {"images": True}, needs=["tools"])
    with pytest.raises(LLMError) as raised:
        kernel.complete(PICTURE)
    assert raised.value.code == "unsupported"
    assert "first/a lacks tools (not known), images; second/b lacks tools" in str(raised.value)
    assert first.requests == second.requests == []


@pytest.mark.parametrize(
    ("status", "vendor_code", "code", "tries"),
    [
        (503, None, "server", 2),
        (429, None, "rate_limit", 1),
        (429, "insufficient_quota", "quota", 1),
    ],
)
def test_it_moves_on_after_that_routes_retries(kernel_for, first, status, vendor_code, code, tries):
    first.fails(status, code=vendor_code)
    reply = kernel_for().complete("Hi")
    assert (reply.model, len(first.requests)) == ("second/b", tries)
    assert [(a.model, a.code) for a in reply.failed_attempts] == [("first/a", code)] * tries
    assert [record.data["model"] for record in reply.records] == ["first/a", "second/b"]
    assert f"first/a failed ({code})" in reply.records[1].message


def test_a_history_crosses_protocols_without_the_other_models_reasoning(kernel_for, first, second):
    kernel, tools = kernel_for(), [Tool("run")]
    first.answers(reasoning="A private thought.", calls=[("run", {}, "call_1")]).fails(503)
    asking = kernel.complete("Go", tools=tools).message
    history = ["Go", asking, Message.tool_result(ToolCall("call_1", "run"), "42")]
    assert kernel.complete(history, tools=tools).model == "second/b"
    (sent,) = second.requests
    assert sent.path == "/v1/messages"
    assert sent.body["messages"][2]["content"][0]["tool_use_id"] == "call_1"
    assert b"private" not in sent.content


def test_failing_over_skips_a_model_that_cannot_do_the_job(kernel_for, first, second):
    first.fails(503)
    with pytest.raises(LLMError) as raised:
        kernel_for(ABLE, ABLE | {"images": False}).complete(PICTURE)
    assert (raised.value.code, second.requests) == ("server", [])


@pytest.mark.parametrize(
    ("status", "vendor_code", "code"),
    [
        (400, None, "invalid_request"),
        (400, "content_filter", "content_filter"),
        (400, "context_length_exceeded", "context_overflow"),
        (401, None, "auth"),
    ],
)
def test_other_failures_do_not_move_it(kernel_for, first, second, status, vendor_code, code):
    first.fails(status, code=vendor_code)
    with pytest.raises(LLMError) as raised:
        kernel_for().complete("Hi")
    assert (raised.value.code, second.requests) == (code, [])


def test_output_cut_by_the_token_limit_does_not_move_it(kernel_for, first, second):
    first.answers('{"a":', finish="length")
    with pytest.raises(LLMError, match="token limit"):
        kernel_for().complete("Hi", output={"type": "object"})
    assert second.requests == []


def test_a_stream_that_has_delivered_text_moves_only_with_restart(kernel_for, first, second):
    kernel = kernel_for()
    first.answers("Li", "ma", cut_after=1)
    second.answers("Lima")
    with pytest.raises(LLMError) as raised, kernel.stream("Capital of Peru?") as stream:
        list(stream)
    assert (raised.value.code, second.requests) == ("truncated", [])

    with kernel.stream("Capital of Peru?", restart=True) as stream:
        seen = [e.text if type(e) is TextDelta else type(e) for e in stream]
    assert seen[:-1] == ["Li", Restart, "Li", Restart, "Lima"]


def test_a_stream_moves_before_its_first_text(kernel_for, first, second):
    first.answers("never", cut_after=0)
    second.answers("Lima")
    with kernel_for().stream("Capital of Peru?") as stream:
        assert list(stream.text()) == ["Lima"]


def test_when_all_are_down_the_error_has_every_attempt(kernel_for, first, second):
    first.fails(503)
    second.fails(429)
    with pytest.raises(LLMError) as raised:
        kernel_for().complete("Hi")
    assert (raised.value.model, raised.value.code) == ("second/b", "rate_limit")
    assert [a.model for a in raised.value.failed_attempts] == ["first/a", "first/a", "second/b"]


def test_a_model_named_directly_never_fails_over(kernel_for, first, second):
    first.fails(503)
    with pytest.raises(LLMError):
        kernel_for().complete("Hi", model="first/a")
    assert second.requests == []


def test_the_matrix_changes_while_it_runs_and_observers_see_each_choice(settings_for):
    chosen = []

    class Observer:
        def llmbay_record(self, record):
            if record.kind == "route":
                chosen.append(record.data["model"])

    with Kernel(settings_for(), [Observer]) as kernel:
        kernel.complete("Hi")
        tasks = {"job": {"models": ["gone/x", "second/b"]}}
        kernel.host.source("test", 1).publish({"router": {"tasks": tasks}})
        assert "gone/x lacks a route" in kernel.complete("Hi").records[0].message
    assert chosen == ["first/a", "second/b"]


def test_an_unknown_task_names_the_known_ones(kernel_for):
    with pytest.raises(LLMError, match="The tasks are: task/job") as raised:
        kernel_for().complete("Hi", model="task/jbo")
    assert raised.value.code == "no_route"


@pytest.mark.parametrize(
    "task", [{"models": []}, {"models": ["a"]}, {"models": ["task/job"]}, {"needs": ["tool"]}]
)
def test_a_malformed_task_is_refused(kernel_for, task):
    with pytest.raises(SettingsError, match=r"router\.tasks\.job\."):
        kernel_for(**task)


def test_explain_shows_the_choice_without_calling(settings_for, llmbay_home, first, second):
    (llmbay_home / "settings.yaml").write_text(json.dumps(settings_for({"images": False})))
    with Kernel() as kernel:
        assert [candidate.usable for candidate in explain(kernel, PICTURE)] == [True, False]

    def run(*arguments):
        return CliRunner().invoke(explain_command, ["task/job", *arguments])

    assert run("--images").output.splitlines() == [
        "chosen    second/b has what is needed",
        "no        first/a lacks images",
    ]
    assert json.loads(run("--json").output)["chosen"] == "first/a"
    assert run("--reasoning-effort", "max").exit_code == 1
    assert first.requests == second.requests == []


def test_only_a_model_with_a_usable_one_after_it_has_a_fallback(scripted_model):
    models = ["scripted/a", "scripted/b", "gone/c"]
    scripted_model.fails("quota").answers("Hello.")
    with Kernel({"router": {"tasks": {"job": {"models": models}}}}, [scripted_model]) as kernel:
        kernel.complete("Hi", model="task/job")
        assert kernel.host.generation.behind("task/job") == tuple(models)
    assert [request.has_fallback for request in scripted_model.requests] == [True, False]


def test_a_task_is_counted_at_its_highest_and_fitted_to_its_tightest(kernel_for):
    kernel = kernel_for(ABLE | {"max_output": 100}, ABLE | {"context_window": 2000})
    fitted = fit(kernel, ["Hi", LONG, "And?"])
    assert fitted.cuts
    candidates = explain(kernel, fitted.messages, max_tokens=fitted.max_tokens)
    assert [candidate.lacks for candidate in candidates] == [(), ()]

    models = ["gone/x", "first/deepseek", "second/claude"]
    kernel = kernel_for(models=models)
    for counting in (count, count_text):
        low, high = (counting(kernel, LONG, model=model).tokens for model in models[1:])
        assert low < high == counting(kernel, LONG).tokens


def test_only_a_known_window_is_said_to_cut_the_history(kernel_for):
    kernel = kernel_for({}, ABLE | {"context_window": 2000})
    unknown, small = explain(kernel, ["Hi", LONG, "And?"], context=[Fitting()])
    assert str(unknown).endswith("(not known), so the history may overflow")
    assert str(small).endswith("so the history would be cut")


def test_a_misspelt_task_is_told_the_tasks_there_are():
    settings = {"router": {"tasks": {"coding": {"models": ["openai/gpt-6-sol"]}}}}
    with Kernel(settings) as kernel, pytest.raises(LLMError, match="there are: task/coding"):
        count(kernel, "Hi", model="task/codng")
