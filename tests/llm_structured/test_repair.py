import pydantic
import pytest

from llmbay import AsyncKernel, Kernel, LLMError, Message, Restart, TextDelta, Usage
from llmbay_tokens import Fitting

GOOD, BAD = '{"name": "Lima", "people": 10}', '{"name": "Lima", "people": "many"}'


class City(pydantic.BaseModel):
    name: str
    people: int


@pytest.fixture
def make_kernel(scripted_model):
    def make(kind=Kernel, **settings):
        settings = {"model": "scripted/a", "retry": {"initial_delay": 0}} | settings
        return kind(settings, [scripted_model])

    return make


def test_the_model_gets_its_output_back_with_the_errors(make_kernel, scripted_model):
    scripted_model.answers(BAD, usage=Usage(10, 5)).answers(GOOD, usage=Usage(30, 6, 10))

    reply = make_kernel().complete("Largest city in Peru?", output=City)

    assert reply.output == City(name="Lima", people=10)
    assert reply.usage == Usage(40, 11, 10)
    *_, answer, complaint = scripted_model.requests[1].messages
    assert (answer.role, answer.text) == ("assistant", BAD)
    assert """'people' must be of type integer; got "many\"""" in complaint.text


async def test_a_validator_of_the_users_own_is_repaired_too(make_kernel, scripted_model):
    class Capital(City):
        @pydantic.field_validator("name")
        @classmethod
        def _shouted(cls, name):
            assert name.isupper(), "write it in capitals"
            return name

    scripted_model.answers(GOOD).answers(GOOD.replace("Lima", "LIMA"))
    reply = await make_kernel(AsyncKernel).complete("Capital?", output=Capital)
    assert reply.output.name == "LIMA"
    assert "write it in capitals" in scripted_model.requests[1].messages[-1].text


@pytest.mark.parametrize(
    ("settings", "attempts"), [({}, 3), ({"max_repairs": 0}, 1), ({"max_repairs": 4}, 5)]
)
def test_repairs_are_bounded(make_kernel, scripted_model, settings, attempts):
    scripted_model.answers(BAD, usage=Usage(10, 5))
    with pytest.raises(LLMError) as caught:
        make_kernel(structured=settings).complete("City?", output=City)
    assert caught.value.code == "invalid_output"
    assert len(scripted_model.requests) == attempts
    assert caught.value.reply.usage == Usage(10 * attempts, 5 * attempts)


def test_usage_is_unknown_if_one_attempt_gave_none(make_kernel, scripted_model):
    scripted_model.answers(BAD, usage=None).answers(GOOD)
    assert make_kernel().complete("City?", output=City).usage is None


def test_retries_and_repairs_are_listed_in_order(make_kernel, scripted_model):
    scripted_model.fails("server").answers("Lima!").fails("timeout").answers(GOOD)
    reply = make_kernel().complete("City?", output=City)
    assert [a.code for a in reply.failed_attempts] == ["server", "invalid_output", "timeout"]


@pytest.mark.parametrize(
    ("script", "code"),
    [
        (lambda model: model.answers(GOOD[:12], finish="length"), "truncated"),
        (lambda model: model.answers("I cannot.", finish="refusal"), "content_filter"),
        (lambda model: model.fails("invalid_request", "Bad schema."), "invalid_request"),
    ],
)
def test_a_cut_a_refusal_and_a_rejected_schema_are_not_repaired(
    make_kernel, scripted_model, script, code
):
    script(scripted_model).answers(GOOD)
    with pytest.raises(LLMError) as caught:
        make_kernel().complete("City?", output=City)
    assert (caught.value.code, len(scripted_model.requests)) == (code, 1)


def test_a_stream_is_repaired_only_if_it_may_restart(make_kernel, scripted_model):
    scripted_model.answers(BAD).answers(BAD).answers(GOOD)
    kernel = make_kernel()

    with pytest.raises(LLMError, match="does not fit"):
        list(kernel.stream("City?", output=City))

    *events, done = kernel.stream("City?", output=City, restart=True)
    assert [type(event) for event in events] == [TextDelta, Restart, TextDelta]
    assert done.reply.output.people == 10


def test_a_replayed_repair_is_a_replay(make_kernel, scripted_model):
    scripted_model.answers(BAD).answers(GOOD)
    with make_kernel(cache={"mode": "record"}) as kernel:
        first, second = (kernel.complete("City?", output=City) for _ in range(2))
    assert (first.cached, second.cached, second.spent) == (False, True, ())
    assert second.usage == first.usage


@pytest.mark.parametrize("earlier", [[], ["Let us talk of Peru.", Message.assistant("Gladly.")]])
def test_a_fitted_repair_keeps_the_question(make_kernel, scripted_model, earlier):
    question = "Largest city in Peru? " + "Think hard. " * 120
    scripted_model.answers("Well, " * 200, usage=None).answers(GOOD)
    make_kernel().complete([*earlier, question], output=City, context=[Fitting(budget=900)])
    *_, asked, answer, complaint = scripted_model.requests[1].messages
    assert (asked.text, answer.role) == (question, "assistant")
    assert complaint.text.endswith("the whole corrected JSON.")
