"""Write a tool as a model reads it: as JSON or, for OpenAI's models, as shorter TypeScript."""

import json
from typing import Any

from llmbay import Tool


def as_function(tool: Tool) -> dict[str, Any]:
    described = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": described}


def as_json(tool: Tool) -> str:
    return json.dumps(as_function(tool), ensure_ascii=False)


def as_typescript(tool: Tool) -> str:
    takes = f"_: {_type(tool.parameters)}" if tool.parameters.get("properties") else ""
    shared = "".join(map(_type, tool.parameters.get("$defs", {}).values()))
    return f"{_comment(tool.description)}type {tool.name} = ({takes}) => any;\n\n{shared}"


def _comment(text: object) -> str:
    return f"// {text}\n" if text else ""


def _type(schema: Any) -> str:
    match schema:
        case {"enum": list(values)}:
            return " | ".join(json.dumps(value, ensure_ascii=False) for value in values)
        case {"anyOf": list(options)} | {"oneOf": list(options)} | {"allOf": list(options)}:
            return " | ".join(map(_type, options))
        case {"properties": dict(properties)}:
            fields = [
                _comment(isinstance(field, dict) and field.get("description"))
                + f"{name}{'' if name in schema.get('required', ()) else '?'}: {_type(field)},\n"
                for name, field in properties.items()
            ]
            return "{\n" + "".join(fields) + "}"
        case {"items": items}:
            return f"{_type(items)}[]"
        case {"type": kind} | {"$ref": kind}:
            return str(kind)
    return "any"
