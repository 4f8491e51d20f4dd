import json
from datetime import date, datetime
from typing import Literal

import jsonschema
import pydantic
import pytest

from llmbay import LLMError, Tool


class City(pydantic.BaseModel):
    name: str
    twins: list[City] = []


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


NAMED = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


@pytest.mark.parametrize(
    "wanted",
    [
        {"type": "json_schema", "json_schema": {"name": "n", "strict": True, "schema": NAMED}},
        {"name": "n", "schema": NAMED},
        {"format": {"type": "json_schema", "name": "n", "schema": NAMED}},
        {"type": "json_object", "schema": NAMED},
    ],
)
def test_a_response_format_stands_for_the_schema_within(kernel, model, wanted):
    model.answers('{"name": 1}')
    with pytest.raises(LLMError, match="must be of type string"):
        kernel.complete("Go", output=wanted)
    assert model.requests[0].output.schema == NAMED


@pytest.mark.parametrize(
    "text",
    [
        'Sure! {"name": "Li}ma"} Anything else?',
        'As [1] says of {name}:\n```json\n{"name": "Li}ma"}\n```\nSee [this](link).',
        json.dumps('{"name": "Li}ma", "twins": "[]"}'),
    ],
)
def test_one_value_amid_prose_is_the_output(kernel, model, text):
    model.answers(text)
    assert kernel.complete("Go", output=City).output == City(name="Li}ma")


class Basket(pydantic.BaseModel, populate_by_name=True):
    items: list[str] = pydantic.Field([], alias="goods")


@pytest.mark.parametrize(
    ("wanted", "text"),
    [
        (City, 'Here: {"name": "Lima", "twins": [{"name": "Quito"}'),
        (City, 'Here: {name: "Lima", twin: {"name": "Quito"}}'),
        (City, 'Not {"name": "Lima"} but {"name": "Quito",}'),
        (list[int], "I cannot say; see [1]."),
        (Basket, "I would write {} here."),
        (Basket, '{"Basket": {"goods": ["rye"]}}'),
        (Basket | None, '{"value": {"type": "object", "properties": {"goods": ["rye"]}}}'),
        (list[Basket], '[{"goods": []}, {"Basket": {"goods": ["rye"]}}]'),
        (Basket.model_json_schema(), '{"result": {"goods": ["rye"]}}'),
    ],
)
def test_what_is_not_certain_is_not_the_output(kernel, model, wanted, text):
    model.answers(text)
    with pytest.raises(LLMError) as caught:
        kernel.complete("Go", output=wanted)
    assert caught.value.code == "invalid_output"


@pytest.mark.parametrize(
    ("text", "items"), [("{}", []), ('{"items": ["a"]}', ["a"]), ('{"goods": [], "why": 1}', [])]
)
def test_defaults_and_other_names_of_a_field_still_pass(kernel, model, text, items):
    model.answers(text)
    assert kernel.complete("Go", output=Basket).output.items == items


def test_a_reference_to_the_root_survives_wrapping(kernel, model):
    nested = {"type": "array", "items": {"anyOf": [{"type": "integer"}, {"$ref": "#"}]}}
    model.answers('{"value": [1, [2]]}')
    assert kernel.complete("Go", output=nested).output == [1, [2]]
    jsonschema.validate({"value": [1, [2]]}, model.requests[0].output.schema)


@pytest.mark.parametrize(
    ("wanted", "text"),
    [
        (datetime, '"20240105"'),
        (list[date | None], '[null, "0"]'),
        (dict[str, tuple[int, datetime]], '{"a": [1, "2024"]}'),
    ],
)
def test_digits_do_not_pass_for_a_day_in_1970(kernel, model, wanted, text):
    model.answers(text)
    with pytest.raises(LLMError, match="must satisfy format"):
        kernel.complete("Go", output=wanted)


def test_a_type_takes_a_naive_time_and_a_text_that_another_branch_allows(kernel, model):
    model.answers('["2024-01-05 10:00", "soon"]')
    reply = kernel.complete("Go", output=tuple[datetime, date | str])
    assert reply.output == (datetime(2024, 1, 5, 10), "soon")


def test_the_description_of_a_response_format_reaches_the_model(kernel, model):
    model.answers('{"name": "Lima"}')
    inner = {"name": "n", "description": "In Spanish.", "schema": NAMED}
    kernel.complete("Go", output={"type": "json_schema", "json_schema": inner})
    assert model.requests[0].output.schema == NAMED | {"description": "In Spanish."}
