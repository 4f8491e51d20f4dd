from typing import Literal

import jsonschema
import pydantic
import pytest

from llmbay import LLMError, Tool


class Node(pydantic.BaseModel, extra="allow"):
    label: str = pydantic.Field("leaf", max_length=4)
    children: list[Node] = []


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(9, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]


class Home(pydantic.BaseModel):
    pet: Cat | Dog = pydantic.Field(discriminator="kind")
    stray: Cat = pydantic.Field(description="A visitor.")


def strict(schema):
    schema = schema if isinstance(schema, dict) else schema.model_json_schema()
    return Tool("f", parameters=schema, strict=True)


def nodes(schema):
    if isinstance(schema, dict):
        yield schema
    for child in schema.values() if isinstance(schema, dict) else schema:
        yield from nodes(child) if isinstance(child, (dict, list)) else ()


@pytest.mark.parametrize(
    ("model", "written", "checked"),
    [
        (
            Node,
            {"label": "top", "children": [{"label": None, "children": None}]},
            {"label": "top", "children": [{"label": "leaf", "children": []}]},
        ),
        (
            Home,
            {"pet": {"kind": "cat", "lives": None}, "stray": {"kind": "cat", "lives": 1}},
            {"pet": {"kind": "cat", "lives": 9}, "stray": {"kind": "cat", "lives": 1}},
        ),
    ],
)
def test_optional_becomes_nullable_and_defaults_come_back(kernel, server, model, written, checked):
    server.answers(calls=[("f", written)])
    reply = kernel.complete("Hi", model="responses/m", tools=[strict(model)])
    (tool,) = server.requests[0].body["tools"]
    assert tool["strict"] is True
    jsonschema.validate(written, tool["parameters"])
    for node in nodes(tool["parameters"]):
        assert not node.keys() & {"default", "oneOf", "discriminator"}
        assert "$ref" not in node or len(node) == 1
        if node.get("type") == "object":
            assert (node["required"], node["additionalProperties"]) == (
                [*node["properties"]],
                False,
            )
    assert reply.tool_calls[0].arguments == checked


def test_a_bound_that_anthropic_lacks_is_described_and_still_checked(kernel, server):
    server.answers(calls=[("f", {"kind": "cat", "lives": 10})])
    reply = kernel.complete("Hi", model="anthropic/m", tools=[strict(Cat)])
    schema = server.requests[0].body["tools"][0]["input_schema"]
    lives = schema["properties"]["lives"]
    assert (schema["required"], "maximum" in lives) == (["kind"], False)
    assert '"maximum": 9' in lives["description"]
    assert reply.tool_calls[0].error.kind == "out_of_range"


@pytest.mark.parametrize(
    ("protocol", "field", "named"),
    [
        ("chat", {"type": "object", "additionalProperties": {"type": "integer"}}, "free keys"),
        ("chat", {"type": "array", "prefixItems": [{"type": "string"}]}, "prefixItems"),
        ("responses", {"not": {"type": "string"}}, "express not"),
        ("responses", {}, "any type, at #/properties/x"),
        ("anthropic", {"$ref": "#"}, "recursion"),
    ],
)
def test_what_cannot_be_expressed_is_refused_by_name(sent, server, protocol, field, named):
    with pytest.raises(LLMError, match=named) as caught:
        sent(f"{protocol}/m", tools=[strict({"type": "object", "properties": {"x": field}})])
    assert (caught.value.code, server.connections) == ("unsupported", 0)
