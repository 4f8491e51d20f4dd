"""Rewrite a JSON Schema into the subset that a provider can enforce while decoding.

A bound that the subset lacks moves into the description; replies are checked against the
original in any case. A shape that it lacks is refused by name.
"""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from llmbay import Call, LLMError, Output, Tool, resolve_ref, sent_name

from ._tool_schemas import object_schema, without_refs

_KEPT = {"type", "enum", "const", "description", "title"}
_IGNORED = {"$defs", "definitions", "$schema", "$id", "$comment", "discriminator", "required"}
_SHAPES = {"properties", "additionalProperties", "items", "anyOf", "oneOf", "allOf", "$ref"}
_INEXPRESSIBLE = (
    *("not", "if", "prefixItems", "patternProperties", "contains", "$dynamicRef"),
    *("dependentSchemas", "dependentRequired", "dependencies"),
)
_FORMATS = {"date-time", "date", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}


class StrictRules(msgspec.Struct, frozen=True):
    optional_fields: bool
    recursion: bool
    bounds: tuple[str, ...]


OPENAI_RULES = StrictRules(
    optional_fields=False,
    recursion=True,
    bounds=(
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
        *("minLength", "maxLength", "minItems", "maxItems"),
    ),
)


def strict_schema(schema: Mapping[str, Any], rules: StrictRules, owner: str) -> dict[str, Any]:
    """Raises `unsupported` for what cannot be expressed."""
    return _Conversion(schema, rules, owner).run()


def tool_schema(tool: Tool, rules: StrictRules) -> dict[str, Any]:
    """The tool's parameters in a form that the vendor takes."""
    if not tool.strict:
        return object_schema(tool.parameters)
    schema = tool.parameters
    if not schema.keys() & _SHAPES:  # this is how many write a tool that takes nothing
        schema = object_schema(schema)
    return strict_schema(schema, rules, f"tool {tool.name!r}")


def function_fields(tool: Tool, refs: bool = True) -> dict[str, Any]:
    """A tool as both of OpenAI's protocols describe it, with or without `$ref`."""
    fields: dict[str, Any] = {"name": sent_name(tool.name), "description": tool.description}
    schema = tool_schema(tool, OPENAI_RULES)
    fields["parameters"] = schema if refs else without_refs(schema)
    return fields | {"strict": True} if tool.strict else fields


def tool_extras(tool: Tool, form: str, understood: Collection[str] = ()) -> dict[str, Any]:
    """The further keys of a tool that was given in this form, or those that it understands."""
    return {
        key: value
        for given_as, extras in tool.extras.items()
        for key, value in extras.items()
        if given_as == form or key in understood
    }


def may_constrain(call: Call, by_default: bool = False) -> bool:
    """Whether to hold the answer to JSON. Many servers' grammars leave no way to call a tool.

    `by_default` is the answer for a model of which nothing is known. Where the answer is no, the
    kernel has asked for the schema in words.
    """
    facts = call.facts
    if not call.request.tools:
        return True
    if facts.schema_with_tools is not None:
        return facts.schema_with_tools
    return by_default or facts.json_schema is not None


def schema_format(output: Output) -> dict[str, Any]:
    """`output=` as both of OpenAI's protocols describe it: strict wherever it can be."""
    if schema_format not in output.memo:
        try:
            schema, strict = strict_schema(output.schema, OPENAI_RULES, "output="), True
        except LLMError:
            schema, strict = object_schema(output.schema), False
            if not schema["properties"]:  # some grammars would then allow no key at all
                schema.setdefault("additionalProperties", True)
        output.memo[schema_format] = {"name": "output", "schema": schema, "strict": strict}
    described: dict[str, Any] = output.memo[schema_format]
    return described


class _Conversion:
    def __init__(self, root: Mapping[str, Any], rules: StrictRules, owner: str) -> None:
        self._root, self._rules, self._owner = root, rules, owner
        self._names: dict[str, str] = {}
        self._definitions: dict[str, Any] = {}

    def run(self) -> dict[str, Any]:
        root = self._root
        if "$ref" in root:
            root = resolve_ref(root, root["$ref"])
        converted = self._convert(root, "#")
        if converted.get("type") != "object":
            raise self._refusal("a root that is not one object", "#")
        return converted | ({"$defs": self._definitions} if self._definitions else {})

    def _refusal(self, what: str, where: str) -> LLMError:
        return LLMError(
            f"Strict mode cannot express {what}, at {where} of {self._owner}. Change the schema, "
            "or leave strict off: calls are checked against it either way.",
            code="unsupported",
        )

    def _convert(self, node: Any, where: str) -> dict[str, Any]:
        if not isinstance(node, Mapping):
            raise self._refusal("a value of any type, or a tuple", where)
        parts = node.get("allOf", ())
        branches = node.get("anyOf") or node.get("oneOf") or ()
        if not all(isinstance(part, Mapping) for part in (*parts, *branches)):
            raise self._refusal("a branch that is true or false", where)
        if len(parts) == 1 and not node.keys() & parts[0].keys():
            return self._convert({k: v for k, v in node.items() if k != "allOf"} | parts[0], where)
        for keyword in (*_INEXPRESSIBLE, "allOf"):
            if keyword in node:
                raise self._refusal(keyword, where)
        result = self._plain_keywords(node)
        if branches:
            if "properties" in node:
                raise self._refusal("anyOf or oneOf beside properties", where)
            shared = {"type": result.pop("type")} if "type" in result else {}
            result["anyOf"] = [self._convert(shared | branch, where) for branch in branches]
        elif "$ref" in node:
            reference = {"$ref": self._define(node["$ref"], where)}
            result.pop("type", None)
            return result | {"anyOf": [reference]} if result else reference  # it takes no siblings
        elif "object" in node.get("type", ()) or "properties" in node:
            result = {"type": "object"} | result | self._closed_object(node, where)
        elif "array" in node.get("type", ()):
            result["items"] = self._convert(node.get("items"), f"{where}/items")
        elif not node.keys() & {"type", "enum", "const"}:
            raise self._refusal("a value of any type", where)
        return result

    def _plain_keywords(self, node: Mapping[str, Any]) -> dict[str, Any]:
        result, told = {}, {}
        for keyword, value in node.items():
            if (
                keyword in _KEPT
                or keyword in self._rules.bounds
                or (keyword == "format" and value in _FORMATS)
                or (keyword == "pattern" and not re.search(r"\(\?<?[=!]|\\[1-9bB]", value))
            ):
                result[keyword] = value
            elif keyword not in _IGNORED | _SHAPES and value is not None:
                told[keyword] = value
        if told:
            notes = json.dumps(told, ensure_ascii=False)
            result["description"] = f"{result.get('description', '')} {notes}".strip()
        return result

    def _closed_object(self, node: Mapping[str, Any], where: str) -> dict[str, Any]:
        others = node.get("additionalProperties", True)
        if isinstance(others, Mapping) or (others and "properties" not in node):
            raise self._refusal("an object with free keys (additionalProperties)", where)
        required, properties = list(node.get("required", ())), {}
        for name, original in node.get("properties", {}).items():
            field = self._convert(original, f"{where}/properties/{name}")
            if name not in required and not self._rules.optional_fields:
                field = _nullable(field)
            properties[name] = field
        if not self._rules.optional_fields:
            required = list(properties)
        return {"properties": properties, "required": required, "additionalProperties": False}

    def _define(self, ref: str, where: str) -> str:
        if ref not in self._names:
            name = re.sub(r"\W", "_", ref.rpartition("/")[2])
            name += f"_{len(self._names)}" if name in self._names.values() else ""
            self._names[ref] = name
            self._definitions[name] = self._convert(resolve_ref(self._root, ref), ref)
        elif self._names[ref] not in self._definitions and not self._rules.recursion:
            raise self._refusal(f"recursion ($ref {ref})", where)
        return f"#/$defs/{self._names[ref]}"


def _nullable(schema: dict[str, Any]) -> dict[str, Any]:
    null = {"type": "null"}
    if "anyOf" not in schema:
        return {"anyOf": [schema, null]}
    return schema if null in schema["anyOf"] else schema | {"anyOf": [*schema["anyOf"], null]}
