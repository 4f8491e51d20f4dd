"""A history and its tools, given as for Chat Completions, as the fields of each protocol's body."""

import json


def request_fields(protocol, messages, tools):
    spell = {"chat": _chat, "responses": _responses, "anthropic": _anthropic, "gemini": _gemini}
    fields = spell[protocol](messages, [tool["function"] for tool in tools])
    return fields if tools else {name: value for name, value in fields.items() if name != "tools"}


def _calls(message):
    for call in message.get("tool_calls", ()):
        yield call["id"], call["function"]["name"], call["function"]["arguments"]


def _chat(messages, functions):
    return {"messages": messages, "tools": [{"type": "function", "function": f} for f in functions]}


def _responses(messages, functions):
    items = []
    for message in messages:
        if message["role"] == "tool":
            result = {"call_id": message["tool_call_id"], "output": message["content"]}
            items.append({"type": "function_call_output"} | result)
        else:
            items.append({"role": message["role"], "content": message["content"]})
        for call_id, name, arguments in _calls(message):
            call = {"call_id": call_id, "name": name, "arguments": arguments}
            items.append({"type": "function_call"} | call)
    return {"input": items, "tools": [{"type": "function"} | f for f in functions]}


def _anthropic(messages, functions):
    turns = []
    for message in messages:
        if message["role"] == "tool":
            result = {"tool_use_id": message["tool_call_id"], "content": message["content"]}
            turns.append({"role": "user", "content": [{"type": "tool_result"} | result]})
        elif uses := [
            {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)}
            for call_id, name, arguments in _calls(message)
        ]:
            text = {"type": "text", "text": message["content"]}
            turns.append({"role": "assistant", "content": [text, *uses]})
        else:
            turns.append(message)
    tools = [
        {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
        for f in functions
    ]
    return {"messages": turns, "tools": tools, "max_tokens": 8192}


def _gemini(messages, functions):
    contents, names = [], {}
    for message in messages:
        parts = [{"text": message["content"]}]
        if call_id := message.get("tool_call_id"):
            result = {"name": names[call_id], "response": {"output": message["content"]}}
            parts = [{"functionResponse": result}]
        for call_id, name, arguments in _calls(message):
            names[call_id] = name
            parts.append({"functionCall": {"name": name, "args": json.loads(arguments)}})
        role = "model" if message["role"] == "assistant" else "user"
        contents.append({"role": role, "parts": parts})
    declared = [
        {
            "name": f["name"],
            "description": f["description"],
            "parametersJsonSchema": f["parameters"],
        }
        for f in functions
    ]
    return {"contents": contents, "tools": [{"functionDeclarations": declared}]}
