import dataclasses
import datetime
import enum
import functools
import pickle
from pathlib import Path
from typing import Annotated

import pydantic
import pytest

from llmbay import LLMError, Tool, to_tools

BOOK = Tool(
    "book",
    parameters={
        "type": "object",
        "properties": {
            "seats": {"type": "integer", "minimum": 1},
            "deck": {"enum": ["upper", "lower"], "default": "lower"},
            "pets": {"type": "array", "items": {"$ref": "#/$defs/pet"}},
            "note": {"anyOf": [{"type": "string", "maxLength": 3}, {"type": "null"}]},
        },
        "required": ["seats"],
        "additionalProperties": False,
        "$defs": {
            "pet": {"type": "object", "properties": {"legs": {"type": "integer", "default": 4}}}
        },
    },
)


def test_defaults_are_filled_in_at_every_depth(called):
    call = called(BOOK, {"seats": 2, "pets": [{}]})
    assert call.arguments == {"seats": 2, "deck": "lower", "pets": [{"legs": 4}]}
    assert call.raw == '{"seats": 2, "pets": [{}]}'


@pytest.mark.parametrize(
    ("arguments", "kind", "field", "words"),
    [
        ('{"seats": 1', "not_json", "", "Expected one JSON value"),
        ('{"seats": NaN}', "not_json", "", "NaN"),
        ("[1]", "wrong_type", "", "JSON object"),
        ({}, "missing_field", "seats", "required"),
        ({"seats": "2"}, "wrong_type", "seats", 'type integer; got "2"'),
        ({"seats": True}, "wrong_type", "seats", "got true"),
        ({"seats": 0}, "out_of_range", "seats", "at least 1; got 0"),
        ({"seats": 1, "deck": "roof"}, "not_in_enum", "deck", '["upper","lower"]; got "roof"'),
        ({"seats": 1, "deck": None}, "not_in_enum", "deck", "got null"),
        ({"seats": 1, "cabin": 1}, "extra_field", "cabin", "seats, deck"),
        ({"seats": 1, "pets": [{}, {"legs": "x"}]}, "wrong_type", "pets[1].legs", "integer"),
        ({"seats": 1, "note": "long"}, "out_of_range", "note", "at most 3 characters"),
        ({"seats": 1, "note": 5}, "wrong_type", "note", "string or null"),
    ],
)
def test_bad_arguments_are_classed_and_cannot_be_read(called, arguments, kind, field, words):
    call = called(BOOK, arguments)
    assert (call.error.kind, call.error.field) == (kind, field)
    assert words in call.error.message
    with pytest.raises(LLMError, match="must not be run"):
        call.arguments  # noqa: B018


def test_an_unknown_tool_is_told_the_known_ones(called):
    error = called(BOOK, {}, name="refund").error
    assert (error.kind, "book" in error.message) == ("unknown_tool", True)


class Mode(enum.Enum):
    FAST = "fast"


@dataclasses.dataclass
class Span:
    start: datetime.date


def even(number):
    if number % 2:
        raise ValueError("it must be even")
    return number


async def scan(
    path: Path,
    span: Span,
    schema: Mode = Mode.FAST,
    count: Annotated[int, pydantic.AfterValidator(even), pydantic.Field(description="Pairs.")] = 2,
):
    """Scan a file."""


def test_a_typed_function_is_described_and_gets_its_own_types(called):
    tool = pickle.loads(pickle.dumps(Tool.from_function(scan)))
    assert (tool.name, tool.description) == ("scan", "Scan a file.")
    assert tool.parameters["required"] == ["path", "span"]
    assert tool.parameters["properties"]["count"]["description"] == "Pairs."
    call = called(scan, {"path": "a.txt", "span": {"start": "2027-01-02"}})
    span = Span(datetime.date(2027, 1, 2))
    assert tool.bind(call) == {"path": Path("a.txt"), "span": span, "schema": Mode.FAST, "count": 2}


def test_a_functions_own_validators_are_part_of_the_check(called):
    call = called(scan, {"path": "a", "span": {"start": "2027-01-02"}, "count": 3})
    assert (call.error.field, "must be even" in call.error.message) == ("count", True)


def test_what_a_partial_has_bound_is_not_the_models_to_change(called):
    def read(name: str, root: str):
        """Read a file."""

    tool = functools.partial(read, root="/safe")
    assert called(tool, {"name": "a", "root": "/"}, name="read").error.kind == "extra_field"


def test_a_ref_is_never_fetched(scripted_server):
    with pytest.raises(LLMError, match="never fetched"):
        Tool("f", parameters={"properties": {"x": {"$ref": f"{scripted_server.url}/x.json"}}})
    assert scripted_server.connections == 0


def test_a_ref_under_a_foreign_id_is_not_fetched_either(called, scripted_server):
    inner = {"$id": f"{scripted_server.url}/inner", "$ref": "#/$defs/n"}
    tool = Tool("f", parameters={"properties": {"x": inner}, "$defs": {"n": {"type": "integer"}}})
    with pytest.raises(LLMError, match="schema of tool 'f' is invalid"):
        called(tool, {"x": 1})
    assert scripted_server.connections == 0


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        ([BOOK, BOOK], "Two tools"),
        ([lambda: 1], "cannot name"),
        ([print], "by name|signature"),
        ([{"name": "f", "paramters": {}}], "not a tool"),
    ],
)
def test_what_cannot_be_a_tool_is_refused(tools, words):
    with pytest.raises(LLMError, match=words):
        to_tools(tools)


def test_a_choice_of_a_tool_that_was_not_given_is_refused(kernel):
    with pytest.raises(LLMError, match="no such tool"):
        kernel.complete("Go", tools=[BOOK], tool_choice="refund")


def test_a_function_gets_its_own_defaults(called):
    token = pydantic.SecretStr("hunter2")

    def fetch(page: int = None, token: pydantic.SecretStr = token, size: int = 10): ...  # noqa: RUF013

    tool = Tool.from_function(fetch)
    assert tool.bind(called(tool, {"size": 2})) == {"page": None, "token": token, "size": 2}


@pytest.mark.parametrize(
    "opening",
    ["", "from __future__ import annotations", "lazy from not_installed import Database"],
)
def test_a_hidden_parameters_type_need_not_exist(opening):
    module = {}
    exec(f"{opening}\ndef query(sql: list[str], database: Database) -> Nor: ...", module)
    parameters = Tool.from_function(module["query"], hide=["database"]).parameters
    assert parameters["properties"] == {"sql": {"type": "array", "items": {"type": "string"}}}
    with pytest.raises(LLMError, match=r"cannot be a tool: .*(Database|not_installed)"):
        Tool.from_function(module["query"])


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ({"multipleOf": 0.01}, 0.07, 0.075),
        ({"pattern": r"^\p{L}+$"}, "Zoë", "R2"),
        ({"pattern": r"^\<[a-z]+\>$"}, "<ab>", "ab"),
        ({"format": "date-time"}, "2027-01-02T10:00:00Z", "tomorrow"),
        ({"pattern": r"^(?!tmp)"}, "src", "tmp"),
        ({"uniqueItems": True}, [1, True, *({"n": n} for n in range(20_000))], [[1], [1.0]]),
        ({"oneOf": [{"minimum": 5}, {"maximum": 7}]}, 9, 6),
    ],
    ids=lambda value: str(value)[:20],
)
def test_keywords_mean_what_the_standard_says(called, rule, good, bad):
    tool = Tool("t", parameters={"properties": {"x": rule}})
    assert called(tool, {"x": good}).arguments == {"x": good}
    assert called(tool, {"x": bad}).error.field == "x"


@pytest.mark.parametrize("strict", [False, True])
def test_a_deep_recursive_union_is_checked_at_once(called, strict):
    def node(op):
        fields = {"of": {"$ref": "#/$defs/node"}, "op": {"const": op}, "weight": {"default": 1}}
        return {"type": "object", "properties": fields, "required": ["op", "of"]}

    union = {"anyOf": [node("not"), node("abs"), node("neg"), {"type": "integer"}]}
    schema = {"properties": {"of": {"$ref": "#/$defs/node"}}, "$defs": {"node": union}}
    tool = Tool("t", parameters=schema, strict=strict)

    def nested(leaf):
        return {"of": functools.reduce(lambda of, _: {"of": of, "op": "neg"}, range(40), leaf)}

    assert called(tool, nested(1)).arguments["of"]["weight"] == 1
    assert called(tool, nested("one")).error.field == ".".join(["of"] * 41)


@pytest.mark.parametrize("options", [{"tools": BOOK}, {"tools": print}, {"system": ["Be brief."]}])
def test_an_argument_of_the_wrong_shape_is_named(kernel, options):
    with pytest.raises(LLMError, match=f"{next(iter(options))}= takes"):
        kernel.complete("Hi", **options)


@pytest.mark.parametrize("schema", [{"name": str}, {"$schema": {}}, {"type": "text"}])
def test_what_is_no_json_schema_is_refused_before_the_call(kernel, model, schema):
    with pytest.raises(LLMError, match="schema of output= is invalid"):
        kernel.complete("Hi", output=schema)
    assert model.requests == []
