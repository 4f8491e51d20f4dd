"""Find the parts of a JSON Schema: those within it, and those that it points at."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

_BY_NAME = {
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
}
_ONE_OR_A_LIST = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}


def resolve_ref(root: Mapping[str, Any], ref: str) -> Any:
    """The part of `root` that a local `$ref` points at. Raises LookupError for any other."""
    if ref != "#" and not ref.startswith("#/"):
        raise LookupError(ref)
    node: Any = root
    try:
        for step in unquote(ref).split("/")[1:]:
            name = step.replace("~1", "/").replace("~0", "~")
            node = node[int(name)] if isinstance(node, list) and name.isdigit() else node[name]
    except LookupError, TypeError:
        raise LookupError(ref) from None
    return node


def map_subschemas(
    schema: Mapping[str, Any], change: Callable[[dict[str, Any]], Any]
) -> dict[str, Any]:
    """A copy with `change` applied to each schema directly within it, and never to mere data."""

    def changed(part: Any) -> Any:
        if isinstance(part, list):
            return [changed(item) for item in part]
        return change(part) if isinstance(part, dict) else part

    copy = dict(schema)
    for keyword, part in schema.items():
        if keyword in _ONE_OR_A_LIST:
            copy[keyword] = changed(part)
        elif keyword in _BY_NAME and isinstance(part, dict):
            copy[keyword] = {name: changed(inner) for name, inner in part.items()}
    return copy


def reachable(root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each schema that `root` holds or points at, once."""
    pending, seen = [root], set()
    while pending:
        node = pending.pop()
        if isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            yield node
            map_subschemas(node, pending.append)
            pending += [resolve_ref(root, ref) for ref in refs_of(node)]


def refs_of(schema: dict[str, Any]) -> list[str]:
    return [schema[key] for key in ("$ref", "$dynamicRef", "$recursiveRef") if key in schema]


def parts_in_place(root: dict[str, Any], schema: dict[str, Any]) -> list[Any]:
    """The schemas that may describe the very value that `schema` describes."""
    parts = [resolve_ref(root, ref) for ref in refs_of(schema)]
    for keyword in ("allOf", "anyOf", "oneOf"):
        parts += schema.get(keyword, ())
    parts += [schema[keyword] for keyword in ("not", "if", "then", "else") if keyword in schema]
    return [*parts, *schema.get("dependentSchemas", {}).values()]
