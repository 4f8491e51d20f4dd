import threading

import pytest

from llmbay import Kernel, LLMError
from llmbay_conversation import Conversation
from llmbay_testing import ScriptedServer


def look():
    return "seen"


def asked(model):
    return [(request.model, request.params.reasoning_effort) for request in model.requests]


def set_model(kernel, name):
    kernel.host.source("test", 1).publish({"model": name})


def test_a_switch_mid_stream_takes_the_next_step_on_another_protocol(scripted_server):
    old = scripted_server.answers(
        "Let me ", "look.", reasoning="Hm.", calls=[("look",)], hold_after=2
    )
    with ScriptedServer() as new:
        new.answers("All clear.")
        settings = {
            "openai": {"routes": {"old": {"base_url": old.url + "/v1", "api": "responses"}}},
            "anthropic": {"routes": {"new": {"base_url": new.url, "max_tokens": 100}}},
        }
        with Kernel(settings) as kernel:
            chat = Conversation(
                kernel, "job", model="old/a", tools=[look], system=lambda model: f"You are {model}."
            )
            pieces = chat.stream("Check").text()
            assert next(pieces) == "Let me "
            switch = threading.Thread(target=chat.select, args=["new/b"])
            switch.start()
            switch.join()
            old.release()
            assert list(pieces) == ["look.", "\n\nAll clear."]

    [first], [second] = old.requests, new.requests
    assert (first.path, second.path) == ("/v1/responses", "/v1/messages")
    assert b"You are old/a." in first.content
    assert b"You are new/b." in second.content
    assert b"encrypted" not in second.content
    _, call, result = (message["content"][-1] for message in second.body["messages"])
    assert result["tool_use_id"] == call["id"]
    assert [m.model for m in chat.messages if m.role == "assistant"] == ["old/a", "new/b"]


def test_a_step_keeps_its_model_and_system_prompt_across_retries(kernel, model):
    async def system(name):
        return f"You are {name}."

    def switch_and_fail(request):
        chat.select("scripted/b")
        return LLMError("Busy.", "server")

    model.responds(switch_and_fail).answers(calls=[("look",)]).answers("Done.")
    chat = Conversation(kernel, tools=[look], system=system)
    chat.run("Go")

    sent = [(request.model, request.messages[0].text) for request in model.requests]
    assert sent == [(f"scripted/{m}", f"You are scripted/{m}.") for m in "aab"]


def test_the_model_setting_counts_only_while_nothing_is_selected(kernel, model):
    def edit_settings():
        set_model(kernel, "scripted/b")

    model.answers(calls=[("edit_settings",)]).answers("Done.")
    chat = Conversation(kernel, tools=[edit_settings], reasoning_effort="high")
    chat.run("One")
    chat.select("scripted/c")
    set_model(kernel, "scripted/d")
    chat.run("Two")
    chat.select(None)
    chat.run("Three")

    assert asked(model) == [("scripted/a", "high"), *((f"scripted/{m}", None) for m in "bcd")]


def test_effort_does_not_carry_over_to_another_model(kernel, model):
    def switch():
        chat.select("scripted/c")

    model.answers("One.").answers(calls=[("switch",)]).answers("Two.")
    chat = Conversation(kernel, tools=[switch], model="scripted/b", reasoning_effort="high")
    chat.run("One")
    chat.run("Two", reasoning_effort="low")
    assert asked(model) == [("scripted/b", "high"), ("scripted/b", "low"), ("scripted/c", None)]


def test_the_selection_and_system_prompt_are_resumed_unless_given_anew(kernel, model):
    first = Conversation(kernel, "job", system="Be brief.")
    first.run("One")
    first.select("scripted/b", reasoning_effort="low")
    Conversation(kernel, "job").run("Two")
    Conversation(kernel, "job", reasoning_effort="high").run("Three")
    Conversation(kernel, "job", model="scripted/c", system="").run("Four")

    assert asked(model)[1:] == [("scripted/b", "low"), ("scripted/b", "high"), ("scripted/c", None)]
    assert [request.messages[0].text for request in model.requests[2:]] == ["Be brief.", "One"]


@pytest.mark.parametrize(
    ("name", "effort", "words"),
    [
        ("scriptd/b", None, "Did you mean"),
        ("task/x", None, "task"),
        ("scripted/b", "hard", "reasoning_effort"),
    ],
)
def test_a_misspelt_selection_is_refused_at_once(kernel, name, effort, words):
    chat = Conversation(kernel)
    with pytest.raises(LLMError, match=words):
        chat.select(name, reasoning_effort=effort)
    assert chat.model == "scripted/a"


def test_a_task_can_be_selected_and_its_routing_is_in_the_journal(make_kernel, model):
    kernel = make_kernel(router={"tasks": {"talk": {"models": ["scripted/b", "scripted/c"]}}})
    model.fails("quota").answers("Hello.")
    chat = Conversation(kernel, "job", model="task/talk")
    assert chat.run("Hi").model == "scripted/c"
    routes = [record["data"]["model"] for record in chat.journal()[-1]["reply"]["records"]]
    assert routes == ["scripted/b", "scripted/c"]


def test_the_routing_of_a_step_that_failed_is_in_the_journal(make_kernel, model):
    kernel = make_kernel(router={"tasks": {"talk": {"models": ["scripted/b", "scripted/c"]}}})
    model.fails("quota")
    chat = Conversation(kernel, "job", model="task/talk")
    with pytest.raises(LLMError, match="scripted failure"):
        chat.run("Hi")
    routes = [e["choice"]["data"]["model"] for e in chat.journal() if e["kind"] == "route"]
    assert routes == ["scripted/b", "scripted/c"]


def test_an_effort_is_resumed_with_its_own_model_only(kernel, model):
    Conversation(kernel, "job", reasoning_effort="high")
    Conversation(kernel, "job").run("One")
    set_model(kernel, "scripted/b")
    Conversation(kernel, "job").run("Two")
    Conversation(kernel, "job").select("scripted/c", reasoning_effort="low")
    Conversation(kernel, "job", model="scripted/c").run("Three")
    assert asked(model) == [("scripted/a", "high"), ("scripted/b", None), ("scripted/c", "low")]
