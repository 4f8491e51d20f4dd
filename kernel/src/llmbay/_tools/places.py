"""Walk a value beside its schema. This is far cheaper than validating it."""

from collections.abc import Iterator
from typing import Any

from .problems import Path
from .references import parts_in_place

Place = tuple[Path, Any, list[dict[str, Any]]]
"""Where a value is, the value, and the schemas of every branch that may apply to it."""


def places(root: dict[str, Any], value: Any, kind: type) -> Iterator[Place]:
    """Each part of `value` that is of this kind, outermost first."""
    pending: list[tuple[Path, Any, list[Any]]] = [((), value, [root])]
    while pending:
        path, value, schemas = pending.pop()
        parts = _with_parts(root, schemas)
        if isinstance(value, kind):
            yield path, value, parts
        if isinstance(value, (dict, list)):
            keys = value if isinstance(value, dict) else range(len(value))
            pending += [
                ((*path, key), value[key], [_rule_for(key, part) for part in parts])
                for key in reversed(keys)
                if isinstance(value[key], (dict, list, kind))
            ]


def _with_parts(root: dict[str, Any], schemas: list[Any]) -> list[dict[str, Any]]:
    found: dict[int, dict[str, Any]] = {}
    pending = list(schemas)
    while pending:
        if isinstance(schema := pending.pop(), dict) and id(schema) not in found:
            found[id(schema)] = schema
            pending += parts_in_place(root, schema)
    return list(found.values())


def _rule_for(key: str | int, schema: dict[str, Any]) -> Any:
    if isinstance(key, str):
        return schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    first = schema.get("prefixItems", ())
    return first[key] if key < len(first) else schema.get("items")
