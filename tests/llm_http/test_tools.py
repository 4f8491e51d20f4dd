"""Tools as programs have them go out in a form that vendors take, and are checked as given."""

import json
import pickle
import re

import jsonschema
import pytest

from llmbay import Message, Tool, sent_name, to_tools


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


PART = {"type": "object", "properties": {"part": {"type": "string"}}}


@pytest.mark.parametrize(
    "given",
    [
        {"type": "function", "function": {"name": "f", "parameters": PART, "strict": None}},
        {"type": "function", "name": "f", "description": None, "parameters": PART},
        {"type": "custom", "name": "f", "input_schema": PART},
        {"name": "f", "title": "F", "inputSchema": PART},
    ],
)
def test_a_function_in_any_form_goes_out_on_any_protocol(sent, protocol, given):
    body = sent(f"{protocol}/m", tools=[given])
    assert (schema_of(body), "title" in declared(body)[0]) == (PART, False)


def test_further_keys_go_where_they_are_known(sent, protocol):
    further = {"cache_control": {"type": "ephemeral"}, "defer_loading": True}
    (tool,) = to_tools([{"name": "f", "input_schema": PART} | further])
    body = sent(f"{protocol}/m", tools=[pickle.loads(pickle.dumps(tool))])
    known = {"anthropic": {*further}, "responses": {"defer_loading"}}.get(protocol, set())
    assert body["tools"][0].keys() & further.keys() == known
    assert "cache_control" not in body


def test_a_vendors_own_tools_are_sent_as_given(kernel, server, protocol):
    given = [{"type": "web_search", "max_uses": 1}, {"type": "memory_20250818", "name": "memory"}]
    given += [{"type": "mcp", "server_label": label} for label in "ab"]
    server.answers(calls=[("memory", {"path": "a"}), ("web_search", {})])
    tools = pickle.loads(pickle.dumps(to_tools(given)))
    memory, search = kernel.complete("Hi", model=f"{protocol}/m", tools=tools).tool_calls
    assert server.requests[0].body["tools"] == given
    assert (memory.arguments, search.error.kind) == ({"path": "a"}, "unknown_tool")


def test_references_are_written_out_for_a_server_that_drops_them(connect, server):
    fields = {"deck": {"$ref": "#/$defs/deck", "description": "Where."}, "then": {"$ref": "#"}}
    schema = {"properties": fields, "$defs": {"deck": {"enum": ["upper"]}}}
    kernel = connect(models={"flat": {"schema_refs": False}})
    tool = Tool("f", parameters=schema)
    for model in ("chat/flat", "chat/m"):
        kernel.complete("Hi", model=model, tools=[tool])
    assert [schema_of(request.body)["properties"] for request in server.requests] == [
        {"deck": {"enum": ["upper"], "description": "Where."}, "then": {"type": "object"}},
        fields,
    ]


@pytest.mark.parametrize(
    ("facts", "held"),
    [({}, False), ({"schema": True}, True), ({"schema": True, "schema_with_tools": False}, False)],
)
def test_with_tools_a_schema_is_a_grammar_only_where_calls_survive(connect, server, facts, held):
    server.answers("{}")
    connect(models={"m": facts}).complete("Hi", model="chat/m", tools=[Tool("f")], output=PART)
    body = server.requests[0].body
    assert ("response_format" in body, "part" in str(body["messages"])) == (held, not held)


@pytest.mark.parametrize(("model", "is_held"), [("haiku-5-5", False), ("sonnet-5-6", True)])
def test_claudes_limits_count_over_the_whole_request(sent, server, model, is_held):
    ten = {"type": "object", "properties": {f"p{n}": {"type": "string"} for n in range(10)}}
    server.answers("{}")
    tools = [Tool(name, parameters=ten, strict=True) for name in "abc"]
    body = sent(f"anthropic/claude-{model}", tools=tools, output=ten)
    assert ["strict" in tool for tool in body["tools"]] == [True, True, is_held]
    assert ("format" in body.get("output_config", {})) == is_held
    assert ("p9" in body.get("system", "")) != is_held
