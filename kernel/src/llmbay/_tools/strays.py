"""Find an object that has keys, but none that was asked for.

Where every field is optional, an answer wrapped in a stray key would pass as all defaults.
"""

from __future__ import annotations

from typing import Any

from .problems import Path
from .references import parts_in_place, reachable


class Strays:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._possible = any(
            node.get("properties") and not node.get("required") for node in reachable(root)
        )

    def find(self, value: Any) -> tuple[Path, list[str]] | None:
        """The path of the first stray key, and the fields that belong in its place."""
        return self._find(value, [self._root], ()) if self._possible else None

    def _find(self, value: Any, schemas: list[Any], path: Path) -> tuple[Path, list[str]] | None:
        parts = self._with_parts(schemas)
        children: list[tuple[Any, Any, list[Any]]] = []
        if isinstance(value, list):
            rules = [part.get("items") for part in parts]
            children = [(position, item, rules) for position, item in enumerate(value)]
        elif isinstance(value, dict):
            fields = [name for part in parts for name in part.get("properties", ())]
            is_open = any(p.get("additionalProperties") or "patternProperties" in p for p in parts)
            if value and fields and not is_open and value.keys().isdisjoint(fields):
                return (*path, next(iter(value))), list(dict.fromkeys(fields))
            children = [(key, item, _rules_for(key, parts)) for key, item in value.items()]
        for place, item, rules in children:
            if isinstance(item, (dict, list)) and (
                found := self._find(item, rules, (*path, place))
            ):
                return found
        return None

    def _with_parts(self, schemas: list[Any]) -> list[dict[str, Any]]:
        found: dict[int, dict[str, Any]] = {}
        pending = list(schemas)
        while pending:
            if isinstance(schema := pending.pop(), dict) and id(schema) not in found:
                found[id(schema)] = schema
                pending += parts_in_place(self._root, schema)
        return list(found.values())


def _rules_for(key: str, parts: list[dict[str, Any]]) -> list[Any]:
    return [part.get("properties", {}).get(key, part.get("additionalProperties")) for part in parts]
