"""Find an object that has keys, but none that was asked for.

Where every field is optional, an answer wrapped in a stray key would pass as all defaults.
"""

from typing import Any

from .places import places
from .problems import Path
from .references import reachable


class Strays:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._possible = any(
            node.get("properties") and not node.get("required") for node in reachable(root)
        )

    def find(self, value: Any) -> tuple[Path, list[str]] | None:
        """The path of the first stray key, and the fields that belong in its place."""
        for path, given, parts in places(self._root, value, dict) if self._possible else ():
            fields = [name for part in parts for name in part.get("properties", ())]
            is_open = any(p.get("additionalProperties") or "patternProperties" in p for p in parts)
            if given and fields and not is_open and given.keys().isdisjoint(fields):
                return (*path, next(iter(given))), list(dict.fromkeys(fields))
        return None
