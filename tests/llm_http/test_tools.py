"""Tools as programs have them go out in a form that vendors take, and are checked as given."""

import json
import re

import jsonschema
import pytest

from llmbay import Message, Tool, sent_name


def declared(body):
    return [tool.get("function", tool) for tool in body["tools"]]


def schema_of(body):
    tool = declared(body)[0]
    return tool.get("parameters") or tool["input_schema"]


@pytest.mark.parametrize("name", ["files.read", "docs/größe", "a" * 100])
def test_any_name_travels_legal_and_comes_back_as_given(kernel, server, protocol, name):
    tools = [Tool(name), Tool("files_read"), Tool("files/read")]
    options = {"model": f"{protocol}/m", "tools": tools}
    server.answers(calls=[(sent_name(name), {})])
    with kernel.stream("Hi", tool_choice=name, **options) as stream:
        assert {event.name for event in stream if getattr(event, "name", None)} == {name}
    (call,) = stream.reply.tool_calls
    assert (call.name, call.error) == (name, None)

    kernel.complete(["Hi", stream.reply.message, Message.tool_result(call, "ok")], **options)
    names = {tool["name"] for tool in declared(server.requests[0].body)}
    assert len(names) == 3
    assert all(re.fullmatch(r"[\w-]{1,64}", each, re.ASCII) for each in names)
    for request in server.requests:  # in the tools, and then in the choice or the history
        assert json.dumps(request.body).count(sent_name(name)) == 2


@pytest.mark.parametrize("strict", [False, True])
def test_a_schema_without_properties_is_completed(sent, protocol, strict):
    tool = Tool("ping", parameters={"type": "object"}, strict=strict)
    assert schema_of(sent(f"{protocol}/m", tools=[tool]))["properties"] == {}


def test_a_root_union_is_flattened_and_checked_as_given(kernel, server, protocol):
    def branch(kind, **fields):
        return {"properties": {"kind": {"const": kind}, **fields}, "required": ["kind", *fields]}

    copy = branch("copy", path={"$ref": "#/oneOf/0/properties/path"}, then={"$ref": "#"})
    tool = Tool("f", parameters={"oneOf": [branch("read", path={"type": "string"}), copy]})
    good = {"kind": "copy", "path": "a", "then": {"kind": "read", "path": "b"}}
    server.answers(calls=[("f", good), ("f", {"kind": "copy", "path": "a"})])
    first, second = kernel.complete("Hi", model=f"{protocol}/m", tools=[tool]).tool_calls
    assert (first.arguments, second.error.field) == (good, "then")
    shown = schema_of(server.requests[0].body)
    assert (shown["required"], "oneOf" in shown) == (["kind", "path"], False)
    jsonschema.validate(good, shown)
