"""Adapt a tool's schema to what servers take when they do not enforce it.

An adapted schema may allow more than the original, never less, and arguments keep their form.
Calls are checked against the original.
"""

import json
import re
from typing import Any

from llmbay import map_subschemas, resolve_ref

_REFUSED_AT_THE_ROOT = ("$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const")
_DEFINITIONS = ("$defs", "definitions")
_MOST_INLINED = 200_000  # characters, since definitions that share others can double at each level


def object_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """One object with `properties`, as vendors demand of a tool, and `items` in every array."""
    if any(keyword in schema for keyword in _REFUSED_AT_THE_ROOT):
        schema = _with_plain_root(schema)
    return _with_items(schema | {"type": "object", "properties": schema.get("properties", {})})


def without_refs(root: dict[str, Any]) -> dict[str, Any]:
    """Each definition written out in place. Where one recurs, only its type is given."""
    room = _MOST_INLINED

    def inlined(node: Any, within: tuple[str, ...]) -> dict[str, Any]:
        nonlocal room
        own = {key: part for key, part in node.items() if key not in ("$ref", *_DEFINITIONS)}
        own = map_subschemas(own, lambda part: inlined(part, within))
        if "$ref" not in node or not isinstance(target := resolve_ref(root, node["$ref"]), dict):
            return own
        if node["$ref"] in within or room < 0:
            return {key: target[key] for key in ("type", "title") if key in target} | own
        room -= len(json.dumps(target))
        return inlined(target, (*within, node["$ref"])) | own

    return inlined(root, ("#",))


def _with_items(schema: dict[str, Any]) -> dict[str, Any]:
    schema = map_subschemas(schema, _with_items)
    return (
        schema | {"items": schema.get("items", {})} if "array" in schema.get("type", ()) else schema
    )


def _with_plain_root(root: dict[str, Any]) -> dict[str, Any]:
    """The fields of all branches side by side, and the rule that relates them in words."""
    root = _with_refs_into_definitions(root)
    choices, required = _fields(root, root, {})
    plain = {key: part for key, part in root.items() if key not in _REFUSED_AT_THE_ROOT}
    plain.pop("discriminator", None)
    plain["properties"] = {
        name: options[0] if len(options) == 1 else {"anyOf": options}
        for name, options in choices.items()
    }
    if required:
        plain["required"] = required
    if rules := {key: root[key] for key in _REFUSED_AT_THE_ROOT if key in root}:
        note = f"The arguments must also satisfy: {json.dumps(rules, ensure_ascii=False)}"
        plain["description"] = f"{root.get('description') or ''} {note}".strip()
    return plain


_Fields = tuple[dict[str, list[Any]], list[str]]


def _fields(root: dict[str, Any], node: Any, known: dict[int, _Fields]) -> _Fields:
    """The schemas that each field has in any branch, and the fields that all branches require."""
    if not isinstance(node, dict):
        return {}, []
    if id(node) in known:
        return known[id(node)]
    known[id(node)] = {}, []
    parts = [*node.get("allOf", ()), *([resolve_ref(root, node["$ref"])] if "$ref" in node else ())]
    found = [_fields(root, part, known) for part in parts]
    required = [*node.get("required", ()), *(name for _, names in found for name in names)]
    for union in filter(None, (node.get("anyOf"), node.get("oneOf"))):
        branches = [_fields(root, branch, known) for branch in union]
        required += [name for name in branches[0][1] if all(name in b[1] for b in branches)]
        found += branches
    own = node.get("properties", {})
    choices = {name: [field] for name, field in own.items()}
    for fields, _ in found:
        for name, options in fields.items():
            if name not in own:  # what the node itself says of a field holds in every branch
                kept = choices.setdefault(name, [])
                kept += [option for option in options if option not in kept]
    known[id(node)] = choices, list(dict.fromkeys(required))
    return known[id(node)]


def _with_refs_into_definitions(root: dict[str, Any]) -> dict[str, Any]:
    """A reference to the root, or into one of its branches, would not survive their change."""
    names: dict[str, str] = {}
    added: dict[str, Any] = {}

    def moved(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        node = map_subschemas(node, moved)
        if (ref := node.get("$ref")) is None or re.match(r"#/(\$defs|definitions)/", ref):
            return node
        if ref not in names:
            names[ref] = f"moved_{len(names)}"
            target = resolve_ref(root, ref)
            if target is root:
                target = {key: part for key, part in root.items() if key not in _DEFINITIONS}
            added[names[ref]] = moved(target)
        return node | {"$ref": f"#/$defs/{names[ref]}"}

    result: dict[str, Any] = moved(root)
    return result | {"$defs": result.get("$defs", {}) | added} if added else result
