"""A conversation as the tool of another."""

import pytest

from llmbay import Tool
from llmbay_conversation import ApprovalNeeded, Conversation, SpendingCapReached

ASK = ("clerk", {"prompt": "Pay the bill"})


def pay(user: str):
    return f"paid by {user}"


@pytest.fixture
def kernel(make_kernel):
    """A step of the model `dear` costs a dollar for each token that it writes."""
    models = {"a": {"price": {"input": 0, "output": 0}}}
    models["dear"] = {"price": {"input": 0, "output": 1e6}}
    return make_kernel(scripted={"models": models})


@pytest.fixture
def opened(kernel):
    def open_boss(**options):
        tools = [Tool.from_function(pay, needs_approval=True)]
        clerk = Conversation(kernel, tools=tools, system="You pay.", model="scripted/dear")
        tool = clerk.as_tool("clerk", "Pays bills.")
        return Conversation(kernel, "boss", tools=[tool], values={"user": "ada"}, **options)

    return open_boss


def test_its_approvals_and_cost_reach_the_caller_and_outlast_it(kernel, model, results, opened):
    model.answers(calls=[ASK]).answers(calls=[("pay",)]).answers("It is paid.").answers("Done.")
    with pytest.raises(ApprovalNeeded) as stopped:
        opened().run("Go")
    desk = Conversation(kernel, "boss")
    assert [each.call.name for each in desk.waiting] == ["pay"]
    desk.approve(*stopped.value.waiting)

    assert opened().run().text == "Done."
    inner = model.requests[2]
    assert [m.text for m in inner.messages] == ["You pay.", "Pay the bill", "", "paid by ada"]
    assert (len(model.requests), results()) == (4, [("It is paid.", False)])
    assert (desk.totals.steps, desk.totals.usage.output_tokens, desk.totals.cost) == (2, 28, 14)


def test_the_callers_approve_is_asked(model, opened):
    asked = []
    model.answers(calls=[ASK]).answers(calls=[("pay",)]).answers("Declined.").answers("Done.")
    opened(approve=lambda call: asked.append(call.name) or call.name == "clerk").run("Go")
    assert asked == ["clerk", "pay"]
    assert model.requests[2].messages[-1].text == "The user declined this call."


def test_the_callers_cap_stops_it_and_a_higher_one_carries_it_on(model, opened):
    model.answers(calls=[ASK]).answers(calls=[("pay",)]).answers("It is paid.").answers("Done.")
    with pytest.raises(SpendingCapReached, match=r"\$7 of its max_cost of \$5"):
        opened(max_cost=5, approve=lambda call: True).run("Go")
    assert len(model.requests) == 2
    assert (opened(max_cost=50).run().text, len(model.requests)) == ("Done.", 4)


def test_its_failure_is_an_error_result(model, results, opened):
    model.answers(calls=[ASK]).fails("auth").answers("Done.")
    assert opened().run("Go").text == "Done."
    [(text, is_error)] = results()
    assert is_error
    assert text.startswith("The task stopped before its end (auth). A part of it may have been")


def test_a_value_named_prompt_does_not_hide_its_task(model, results, opened):
    model.answers(calls=[ASK]).answers("Nothing is due.").answers("Done.")
    opened().run("Go", values={"prompt": "for some other tool"})
    assert results() == [("Nothing is due.", False)]
