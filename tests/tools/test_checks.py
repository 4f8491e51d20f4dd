"""Checks give the standard's verdict, in bounded time, and are lenient only where it is safe."""

import datetime
import json
from decimal import Decimal

import pydantic
import pytest

from llmbay import LLMError, Tool

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
SENTENCE = "Quarterly revenue breakdown for all of the international subsidiaries"


def taking(rule, **more):
    return Tool("t", parameters={"$schema": DRAFT_7, "properties": {"x": rule}} | more)


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ({"pattern": r"^(\w+\s?)*$"}, SENTENCE, SENTENCE + "."),
        ({"pattern": r"^(?=.)(\w|\w\w?|\s)*$"}, SENTENCE, SENTENCE * 9 + "."),
        ({"pattern": r"^(?=.*\d)(?=.*\p{Lu}).{4,8}(?<!\.)$"}, "Éab1", "Éab1."),
        ({"pattern": r"(?<=\1(ab|c)+?)-\B"}, "abab-", "cab-"),
        ({"pattern": "^[a-z]+$"}, "abc", "abc\n"),
        ({"pattern": r"^(?!0)\d+$"}, "12", "١٢"),
        ({"pattern": r"^[\w-.]+$"}, "a-b.c", "café"),
        ({"pattern": r"\bis\b"}, "éis", "this"),
        ({"pattern": "^a.b[^]$"}, "a😀b\n", "a\rbc"),
        ({"pattern": r"^(?<q>['\x22])?a\k<q>$"}, "a", "'a\""),
        ({"pattern": r"^\ud83d\ude00\u{1F600}[&&[]{}$"}, "😀😀[{}", "😀"),
        ({"pattern": r"(?i)\A(?P<n>ab)\Z"}, "AB", "abc"),
        ({"patternProperties": {r"^(\w+\s?)*$": False}}, {SENTENCE + ".": 1}, {"a": 1}),
        ({"format": "date-time"}, "1998-12-31t15:59:60.1-08:00", "2024-01-01T09:30:00"),
        ({"format": "date"}, "2024-02-29", "2023-02-29"),
        ({"format": "time"}, "09:30:00Z", "09:30:60Z"),
        ({"format": "duration"}, "P1DT2H", "P1DT"),
        ({"format": "email"}, "a.b+c@[127.0.0.1]", "a..b@example.com"),
        ({"format": "hostname"}, "a-b.example", "-a.example"),
        ({"format": "ipv6"}, "::1", "fe80::1%eth0"),
        ({"format": "uuid"}, "0000000A-0000-0000-0000-000000000000", "0" * 32),
        ({"items": [{"type": "integer"}], "additionalItems": False}, [1], [1, 2]),
        ({"minimum": 5, "exclusiveMinimum": True}, 6, 5),
        ({"anyOf": [{"contains": {"const": 1}}], "unevaluatedItems": False}, [1, 1], [1, 2]),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_rule_means_what_the_standard_says(called, rule, good, bad):
    assert called(taking(rule), {"x": good}).arguments == {"x": good}
    assert called(taking(rule), {"x": bad}).error


def test_a_pattern_that_runs_out_of_time_is_no_pass_under_not(called):
    tool = taking({"items": {"not": {"pattern": r"^(a*)(a*)(a*)\1\2\3b$"}}})
    assert "too long" in called(tool, {"x": ["a" * 200 + "cb"] * 500}).error.message


@pytest.mark.parametrize(
    "rules",
    [
        {"allOf": [{"$ref": "#/$defs/node"}], "unevaluatedProperties": False},
        {"allOf": [{"$ref": "#/$defs/node"}] * 2, "maxProperties": 1, "required": []},
        {"if": {"$ref": "#/$defs/node"}, "else": {"$ref": "#/$defs/node"}, "maxProperties": 1},
    ],
)
def test_no_recursive_schema_is_exponential(called, rules):
    node = {"properties": {"next": {"$ref": "#"}}}
    tool = Tool("t", parameters={"$schema": DRAFT_7, "$defs": {"node": node}} | rules)
    assert called(tool, '{"next":' * 50 + "{}" + "}" * 50).error is None
    error = called(tool, '{"next":' * 50 + '{"a": 1, "b": 2}' + "}" * 50).error
    assert error.field.count("next") == 50


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"properties": {"x": {"type": "text"}}}, "'text'"),
        ({"properties": {"x": {"required": True}}}, "required"),
        ({"properties": {"x": {"pattern": "^(open"}}}, "pattern"),
        ({"patternProperties": {"(?=a)((a{999}){999}){999}": {}}}, "repeats over"),
        ({"properties": {"x": {"$ref": "#/parts/x"}}, "parts": {"x": {"enum": 1}}}, "enum"),
        ({"allOf": [{"$ref": "#"}]}, "back to itself"),
        ({"city": {"type": "string"}}, "anything would fit"),
        ({"type": "string"}, "always an object"),
    ],
)
def test_an_invalid_schema_makes_no_tool(schema, words):
    with pytest.raises(LLMError, match=words) as caught:
        Tool("t", parameters=schema)
    assert caught.value.code == "invalid_request"


def test_data_within_a_schema_is_not_taken_for_rules(called):
    tool = taking({"default": {"$ref": "elsewhere", "type": 1}})
    assert called(tool, {}).arguments == {"x": {"$ref": "elsewhere", "type": 1}}


class Line(pydantic.BaseModel):
    price: Decimal | None = None
    weight: float = 1


def bill(lines: list[Line], note: str | list[str] = "", due: datetime.datetime | None = None): ...


@pytest.mark.parametrize("digits", ["1.123456789012345678", "12345678901234567.89", "19.90"])
def test_a_decimal_keeps_its_digits(called, kernel, model, digits):
    lines = f'[{{"price": {digits}, "weight": 0.50}}]'
    tool = Tool.from_function(bill)
    model.answers(lines)
    results = [kernel.complete("Go", output=list[Line]).output]
    for written in (lines, json.dumps(lines)):
        results.append(tool.bind(called(tool, f'{{"lines": {written}}}'))["lines"])
    assert [(str(line.price), line.weight) for (line,) in results] == [(digits, 0.5)] * 3


def test_a_number_does_not_become_text_in_a_union(kernel, model):
    model.answers('[1.5, "free"]')
    assert kernel.complete("Go", output=list[Decimal | str]).output == [Decimal("1.5"), "free"]


def test_a_number_past_a_float_is_refused(called, kernel, model):
    assert called(bill, {"lines": [{"weight": 10**400}]}).error.kind == "out_of_range"
    model.answers(json.dumps({"weight": -(10**400)}))
    with pytest.raises(LLMError, match="too large"):
        kernel.complete("Go", output=Line)


def test_a_datetime_may_be_naive_but_is_never_a_timestamp(called):
    assert called(bill, {"lines": [], "due": "2027-01-02T10:00"}).error is None
    assert called(bill, {"lines": [], "due": "20270102"}).error.field == "due"


def test_json_text_is_decoded_only_where_no_string_fits(called):
    call = called(bill, json.dumps(json.dumps({"lines": ['{"weight": 2}'], "note": '["a"]'})))
    assert (call.arguments["lines"][0]["weight"], call.arguments["note"]) == (2, '["a"]')
    assert called(bill, {"lines": '[{"weight": "heavy"}]'}).error.field == "lines[0].weight"
    assert called(bill, {"lines": "[{"}).error.kind == "wrong_type"
