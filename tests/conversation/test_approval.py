import pickle

import pytest

from llmbay import LLMError, Tool
from llmbay_conversation import ApprovalNeeded, AsyncConversation, Conversation, StepFinished


def delete(path: str):
    with open("deleted", "a") as file:
        print(path, file=file)
    return f"deleted {path}"


GUARDED = Tool.from_function(delete, needs_approval=True)


def deletes(*paths):
    return [("delete", {"path": path}, f"id-{position}") for position, path in enumerate(paths)]


def ask_tomorrow(call):
    raise TimeoutError


@pytest.fixture
def deleted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "deleted").touch()
    return lambda: (tmp_path / "deleted").read_text().split()


@pytest.mark.parametrize("stop", ["approve raises", "the reader leaves first"])
def test_a_waiting_call_keeps_waiting_when_reopened_without_approve(kernel, model, deleted, stop):
    model.answers(calls=deletes("a")).answers("Done.")
    chat = Conversation(kernel, "job", tools=[delete], approve=ask_tomorrow)
    if stop == "approve raises":
        with pytest.raises(TimeoutError):
            chat.run("Go")
    else:
        with chat.stream("Go") as turn:
            next(event for event in turn if type(event) is StepFinished)

    with pytest.raises(ApprovalNeeded, match="approval of delete"):
        Conversation(kernel, "job", tools=[delete]).run()
    assert deleted() == []
    Conversation(kernel, "job", tools=[delete], approve=lambda call: True).run()
    assert deleted() == ["a"]


async def test_somebody_without_the_tools_lists_and_answers(kernel, model, results, deleted):
    model.answers(calls=deletes("a", "b")).answers("Done.")
    chat = AsyncConversation(kernel.aio, "job", tools=[GUARDED])
    with pytest.raises(ApprovalNeeded) as stopped:
        await chat.run("Go")
    desk = AsyncConversation(kernel.aio, "job")
    first, second = desk.waiting
    assert stopped.value.waiting == (first, second)
    assert second.call.arguments == {"path": "b"}

    await desk.approve(first.id)
    with pytest.raises(ApprovalNeeded):
        await chat.run()
    assert (deleted(), desk.waiting) == ([], [second])
    await desk.decline(second, "Keep it.")
    with pytest.raises(LLMError, match="No call with the id"):
        await desk.approve(second)

    assert (await chat.run()).text == "Done."
    assert results() == [("deleted a", False), ("The user declined this call. Keep it.", True)]


def test_a_late_yes_does_not_approve_a_newer_call_with_the_models_same_id(kernel, model, deleted):
    model.answers(calls=deletes("scratch")).answers(calls=deletes("prod"))
    chat = Conversation(kernel, tools=[GUARDED])
    seen = []
    for prompt in ("Go", "No, the other one"):
        with pytest.raises(ApprovalNeeded):
            chat.run(prompt)
        seen += chat.waiting
    assert seen[0].call.id == seen[1].call.id
    with pytest.raises(LLMError, match="overtaken"):
        chat.approve(seen[0])
    assert (chat.waiting, deleted()) == ([seen[1]], [])


def test_an_answer_is_asked_for_once_and_the_first_stands(kernel, model, deleted):
    asked = []

    def approve(call):
        asked.append(path := call.arguments["path"])
        if asked == ["a", "b"]:
            raise TimeoutError
        if path == "b":
            desk = Conversation(kernel, "job")
            desk.decline(*desk.waiting)
        return True

    model.answers(calls=deletes("a", "b")).answers("Done.")
    chat = Conversation(kernel, "job", tools=[delete], approve=approve)
    with pytest.raises(TimeoutError):
        chat.run("Go")
    chat.run()
    assert (asked, deleted()) == (["a", "b", "b"], ["a"])


def test_a_call_taken_without_approval_waits_where_its_tool_is_marked(kernel, model, deleted):
    model.answers(calls=deletes("a"))
    with Conversation(kernel, "job", tools=[delete]).stream("Go") as turn:
        next(event for event in turn if type(event) is StepFinished)
    with pytest.raises(ApprovalNeeded):
        Conversation(kernel, "job", tools=[GUARDED]).run()
    assert deleted() == []


def test_marks_survive_pickling():
    tool = Tool("look", concurrent=True, needs_approval=True, timeout=3)
    copy = pickle.loads(pickle.dumps(tool))
    assert (copy.concurrent, copy.needs_approval, copy.timeout) == (True, True, 3)


@pytest.mark.parametrize("nested", [False, True])
def test_an_approved_call_does_not_run_without_its_values(kernel, model, deleted, nested):
    def clear(folder: str = "everything"):
        return delete(folder)

    tool = Tool.from_function(clear, needs_approval=True)
    if nested:
        tool = Conversation(kernel, tools=[tool]).as_tool("clerk", "Clears.")
        model.answers(calls=[("clerk", {"prompt": "Clear it"})])
    model.answers(calls=[("clear",)]).answers("Done.").answers("Done.")
    with pytest.raises(ApprovalNeeded):
        Conversation(kernel, "job", tools=[tool]).run("Go", values={"folder": "hush"})
    chat = Conversation(kernel, "job", tools=[tool])
    chat.approve(*chat.waiting)

    with pytest.raises(LLMError, match=r"run\(values=\{'folder'"):
        chat.run()
    assert deleted() == []
    assert "hush" not in str(chat.journal())
    chat.run(values={"folder": "hush"})
    assert deleted() == ["hush"]
