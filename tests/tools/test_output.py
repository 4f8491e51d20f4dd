from typing import Literal

import pydantic
import pytest

from llmbay import LLMError, Tool


class City(pydantic.BaseModel):
    name: str
    twins: list["City"] = []


@pytest.mark.parametrize(
    ("wanted", "text", "value"),
    [
        (City, '{"name": "Lima", "twins": null}', City(name="Lima")),
        (City, '```json\n{"name": "Lima"}\n```', City(name="Lima")),
        (list[City], '{"value": [{"name": "Lima"}]}', [City(name="Lima")]),
        (tuple[int, int], "[1, 2]", (1, 2)),
        (Literal["yes", "no"], '{"value": "no"}', "no"),
        ({"type": "object", "properties": {"n": {"default": 1}}}, "{}", {"n": 1}),
    ],
)
def test_output_is_the_checked_value(kernel, model, wanted, text, value):
    model.answers(text)
    assert kernel.complete("Go", output=wanted).output == value
    assert model.requests[0].output.schema["type"] == "object"


@pytest.mark.parametrize(
    ("text", "finish", "code"),
    [
        ('{"name": 1}', "stop", "invalid_output"),
        ('{"name": "Lima"} or {"name": "Quito"}', "stop", "invalid_output"),
        ('{"name": "Lima"}', "length", "truncated"),
        ("I will not.", "refusal", "content_filter"),
    ],
)
def test_a_misfit_a_cut_and_a_refusal_are_different_errors(kernel, model, text, finish, code):
    model.answers(text, finish=finish)
    with pytest.raises(LLMError) as caught:
        kernel.complete("Go", output=City)
    error = caught.value
    assert (error.code, error.retryable, error.reply.text) == (code, False, text)


def test_a_reply_that_calls_tools_owes_no_output_yet(kernel, model):
    model.answers(calls=[("f",)])
    assert kernel.complete("Go", output=City, tools=[Tool("f")]).output is None


def test_an_invalid_schema_is_refused_before_the_call(kernel, model):
    with pytest.raises(LLMError, match="schema of output= is invalid"):
        kernel.complete("Go", output={"type": "thing"})
    assert model.requests == []
