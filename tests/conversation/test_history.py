"""Imports, forks, summaries and refused media."""

import pytest

from llmbay import Document, Image, LLMError, Message, Tool, dump_messages
from llmbay_conversation import ApprovalNeeded, Conversation
from llmbay_tokens import Fitting

GOOD, BAD = Image("https://files.example/good"), Image("https://files.example/bad")
IMPORTED = ["one", Message.assistant("1"), "two", "and", Message.assistant("2")]


def texts(messages):
    return [message.text for message in messages]


def test_undo_takes_an_imported_history_back_a_turn_at_a_time(kernel):
    chat = Conversation(kernel, "job")
    chat.run([*IMPORTED, "three"])
    chat.undo()
    assert (texts(chat.messages), chat.unfinished) == (["one", "1", "two", "and", "2"], False)
    with pytest.raises(LLMError, match="no turn to carry on"):
        chat.run()
    chat.undo()
    assert texts(Conversation(kernel, "job").messages) == ["one", "1"]


def test_an_import_that_is_too_large_gives_way_as_a_whole(kernel, model):
    model.answers("Hi").fails("too_large").answers("Fine")
    chat = Conversation(kernel)
    chat.run("Hello")
    with pytest.raises(LLMError, match="take its place"):
        chat.run([*IMPORTED, "three"])
    chat.run("Shorter")
    assert texts(chat.messages) == ["Hello", "Hi", "Shorter", "Fine"]


@pytest.mark.parametrize("name", ["copy", None])
def test_a_fork_goes_its_own_way(kernel, model, name):
    model.answers("1").answers("left").answers("right")
    chat = Conversation(kernel, "job", model="scripted/b")
    chat.run("one")
    fork = chat.fork(name)
    chat.run("L")
    assert fork.run("R").model == "scripted/b"
    assert texts(chat.messages) == ["one", "1", "L", "left"]
    assert texts((Conversation(kernel, name) if name else fork).messages)[1:] == ["1", "R", "right"]
    with pytest.raises(LLMError, match="already a conversation 'job'"):
        fork.fork("job")


def test_a_fork_never_runs_the_calls_of_its_original(kernel, model, results):
    def pay():
        pytest.fail("The fork paid.")

    model.answers(calls=[("pay",)]).answers("Done.")
    chat = Conversation(kernel, tools=[Tool.from_function(pay, needs_approval=True)])
    with pytest.raises(ApprovalNeeded):
        chat.run("Go")
    chat.fork().run()
    assert "was not run" in results()[0][0]
    assert len(chat.waiting) == 1


def test_a_new_kernel_pays_for_no_summary_again(make_kernel, model):
    def opened():
        kernel = make_kernel(scripted={"models": {"a": {"context_window": 2000}}})
        return Conversation(kernel, "long", context=[Fitting(summarize=True)])

    model.answers("The gist.")
    history = [f(f"{n} " + "word " * 90) for n in range(20) for f in (str, Message.assistant)]
    opened().run([*history, "Next"])
    paid = len(model.requests)
    chat = opened()
    chat.undo()
    chat.run("Next")
    assert (paid > 2, len(model.requests)) == (True, paid + 1)
    assert "what was cut:\nThe gist." in "".join(texts(model.requests[-1].messages))


@pytest.mark.parametrize("code", ["invalid_request", "content_filter"])
@pytest.mark.parametrize("bad", [BAD, Document(BAD.url)])
@pytest.mark.parametrize("from_tool", [False, True])
def test_refused_media_is_left_out_from_the_next_prompt_on(kernel, model, from_tool, bad, code):
    def capture():
        return ["A page", bad]

    model.answers("A cat.")
    if from_tool:
        model.answers(calls=[("capture",)])
    model.fails(code).answers("Hello.")
    chat = Conversation(kernel, "job", tools=[capture])
    chat.run(Message.user("This?", GOOD))
    with pytest.raises(LLMError, match="goes on without the latest images"):
        chat.run("Capture" if from_tool else Message.user("A page", bad))
    Conversation(kernel, "job").run("Never mind")
    chat.undo()
    chat.run("Hello")

    sent = dump_messages(model.requests[-1].messages)
    assert [words in sent for words in (GOOD.url, "A page", "left out", BAD.url)] == [1, 1, 1, 0]
    assert BAD.url in dump_messages(chat.messages)


def test_media_that_was_taken_once_goes_only_when_the_error_names_media(make_kernel, model):
    kernel = make_kernel(scripted={"models": {"blind": {"images": False}}})
    model.answers("A cat.").fails("invalid_request").answers("Yes.")
    chat = Conversation(kernel)
    chat.run(Message.user("This?", GOOD))
    with pytest.raises(LLMError):
        chat.run("Sure?")
    chat.run("Really?")
    assert GOOD.url in dump_messages(model.requests[-1].messages)

    chat.select("scripted/blind")
    with pytest.raises(LLMError, match="without the conversation's images"):
        chat.run("And you?")
    assert chat.run("Go on").model == "scripted/blind"
