"""The order of calls, their hidden values and time limits, and what the model hears of them."""

import asyncio
import threading

import pytest

from llmbay import LLMError, Tool, ToolError
from llmbay_conversation import Conversation, ToolFinished


def finished(chat):
    with chat.stream("Go") as turn:
        return [event for event in turn if type(event) is ToolFinished]


def test_calls_run_in_order_and_only_marked_neighbours_overlap(kernel, model):
    log = []

    async def work(n: int):
        log.append(n)
        for _ in range(5):
            await asyncio.sleep(0)
        log.append(-n)

    tools = [Tool.from_function(work, name="write")]
    tools.append(Tool.from_function(work, name="read", concurrent=True))
    names = ["write", "write", "read", "read", "write", "read"]
    model.answers(calls=[(name, {"n": n}) for n, name in enumerate(names, 1)]).answers("Done.")
    Conversation(kernel, tools=tools).run("Go")
    assert log == [1, -1, 2, -2, 3, 4, -3, -4, 5, -5, 6, -6]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("error", "told"),
    [
        (OSError("token hush"), "The tool failed with OSError."),
        (TimeoutError("hush"), "The tool failed with TimeoutError."),
        (ExceptionGroup("hush", [ToolError("hush")]), "The tool failed with ExceptionGroup."),
        (ToolError("Closed on Mondays."), "Closed on Mondays."),
    ],
)
def test_only_a_tool_error_speaks_to_the_model(
    kernel, model, results, caplog, error, told, is_async
):
    def fail():
        raise error

    async def fail_later():
        raise error

    caplog.set_level("INFO", "llmbay.conversation")
    tool = Tool.from_function(fail_later if is_async else fail, name="fail", timeout=60)
    model.answers(calls=[("fail",)]).answers("Done.")
    chat = Conversation(kernel, tools=[tool])
    [event] = finished(chat)
    assert (results(), event.error) == ([(told, True)], error)
    assert [record.exc_info[1] for record in caplog.records if record.exc_info] == [error]
    assert "hush" not in str(chat.journal())


class Cursor:
    def __repr__(self):
        return "hush"


@pytest.mark.parametrize("value", [Cursor(), {"a": [Cursor()]}, {Cursor(): 1}, b"hush\xff", print])
def test_a_result_without_a_json_form_is_an_error(kernel, model, results, value):
    def give():
        return value

    model.answers(calls=[("give",)]).answers("Done.")
    [event] = finished(Conversation(kernel, tools=[give]))
    told = f"The tool ran, but its result, of type {type(value).__name__}, has no JSON form."
    assert (results(), str(event.error)) == ([(told, True)], told)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_tool_that_passes_its_time_limit_has_an_unknown_outcome(kernel, model, results, is_async):
    release = threading.Event()

    def hang():
        release.wait(10)

    async def hang_async():
        await asyncio.Event().wait()

    tool = Tool.from_function(hang_async if is_async else hang, name="hang", timeout=0.01)
    model.answers(calls=[("hang",)]).answers("Done.")
    [event] = finished(Conversation(kernel, tools=[tool]))
    release.set()
    [(text, is_error)] = results()
    assert (is_error, type(event.error)) == (True, TimeoutError)
    assert "time limit of 0.01 s. It may have taken effect" in text
    with pytest.raises(LLMError, match="seconds above 0"):
        Tool("hang", timeout=0)


def orders(user: str, since: int, idempotency_key: str):
    return f"{user} {since}"


@pytest.mark.parametrize("tool", [orders, Tool.from_function(orders, hide=["user"])])
def test_values_reach_the_tool_and_neither_the_model_nor_the_journal(kernel, model, results, tool):
    for arguments in ({"since": 1}, {"since": 2}, {"since": 3, "user": "eve"}):
        model.answers(calls=[("orders", arguments)]).answers("Done.")
    chat = Conversation(kernel, tools=[tool], values={"user": "guest", "unused": "hush"})
    chat.run("Go", values={"user": "ada"})
    chat.run("Go")
    chat.run("Go")

    assert results()[:2] == [("ada 1", False), ("guest 2", False)]
    assert "'user' is not allowed" in results()[2][0]
    assert list(model.requests[0].tools[0].parameters["properties"]) == ["since"]
    assert "hush" not in str(chat.journal())


def test_a_hidden_parameter_without_a_value_is_refused_before_anything_is_sent(kernel, model):
    chat = Conversation(kernel, tools=[Tool.from_function(orders, hide=["user"])])
    with pytest.raises(LLMError, match=r"values=\{'user'"):
        chat.run("Go")
    with pytest.raises(LLMError, match="names of parameters"):
        chat.run("Go", values={"user": "ada", 1: "one"})
    assert (chat.journal(), model.requests) == ([], [])


def test_the_tools_of_a_run_join_the_conversations_for_that_run(kernel, model, results):
    def today():
        return "Monday"

    model.answers(calls=[("today",)]).answers("Done.")
    chat = Conversation(kernel, tools=[orders])
    chat.run("Which day?", tools=[today])
    chat.run("Thanks")
    offered = [[tool.name for tool in request.tools] for request in model.requests]
    assert offered[:3] == [["orders", "today"], ["orders", "today"], ["orders"]]
    assert results()[0] == ("Monday", False)


def test_a_server_side_tool_passes_through(kernel, model):
    search = {"type": "web_search_20250305", "name": "web_search"}
    Conversation(kernel, tools=[search, orders]).run("Go", values={"user": "ada"})
    offered, _ = model.requests[0].tools
    assert offered.definition == search


@pytest.mark.parametrize(
    "function", [lambda kind, user: [kind, user], lambda **all: [*all.values()]]
)
def test_values_leave_the_rest_of_a_written_schema_in_force(kernel, model, results, function):
    properties = {"kind": {"enum": ["open", "sent"]}, "user": {"type": "string"}}
    tool = Tool("orders", "", {"properties": properties, "required": ["kind", "user"]})
    tool.function = function
    arguments = [{"kind": "open"}, {"kind": "sent", "user": "eve"}, {"kind": "all"}]
    model.answers(calls=[("orders", each) for each in arguments]).answers("Done.")
    Conversation(kernel, tools=[tool]).run("Go", values={"user": "ada"})

    shown = model.requests[0].tools[0].parameters
    assert shown == {"properties": {"kind": properties["kind"]}, "required": ["kind"]}
    assert results()[:2] == [('["open","ada"]', False), ('["sent","ada"]', False)]
    assert results()[2][1] is True


class GaveUp(ToolError, TimeoutError):
    pass


@pytest.mark.parametrize("limit", [0.01, None])
def test_no_later_call_of_the_step_overtakes_one_that_ran_out_of_time(
    kernel, model, results, limit
):
    release, ran = threading.Event(), []

    def slow():
        if limit is None:
            raise GaveUp("The server is still thinking.")
        release.wait()

    def edit(n: int):
        ran.append(n)

    model.answers(calls=[("edit", {"n": 1}), ("slow",), ("edit", {"n": 2}), ("edit", {"n": 3})])
    model.answers(calls=[("edit", {"n": 4})]).answers("Done.")
    events = finished(Conversation(kernel, tools=[Tool.from_function(slow, timeout=limit), edit]))
    release.set()
    assert (ran, len(events)) == ([1, 4], 5)
    assert all("not run, because an earlier one" in text for text, _ in results()[2:4])


def test_a_supplied_values_type_may_exist_only_for_type_checkers(kernel, model, results):
    def orders(since: int, database: OnlyForTypeCheckers):  # noqa: F821
        return f"{database} since {since}"

    model.answers(calls=[("orders", {"since": 1})]).answers("Done.")
    tool = Tool.from_function(orders, hide=["database"])
    Conversation(kernel, tools=[tool], values={"database": "sales"}).run("Go")
    assert results() == [("sales since 1", False)]


@pytest.mark.parametrize(("concurrent", "written"), [(False, [1, 3]), (True, [2, 1, 3])])
def test_a_tool_that_ran_out_of_time_does_not_overlap_itself(
    kernel, model, results, concurrent, written
):
    release, threads, file = threading.Event(), [], []

    def write(version: int):
        threads.append(threading.current_thread())
        if version == 1:
            release.wait(10)
        file.append(version)

    for version in (1, 2):
        model.answers(calls=[("write", {"version": version})])
    model.answers("Later.").answers(calls=[("write", {"version": 3})]).answers("Done.")
    tool = Tool.from_function(write, timeout=0.1, concurrent=concurrent)
    chat = Conversation(kernel, tools=[tool])
    chat.run("Go")
    release.set()
    threads[0].join()
    chat.run("Again")
    assert file == written
    assert ("is still at work" in results()[1][0]) is not concurrent
