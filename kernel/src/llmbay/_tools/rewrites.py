"""Changes to a model's JSON that follow its schema. Each makes a copy."""

import copy
import sys
from collections.abc import Callable
from typing import Any

from .json_text import Written, parse_json
from .problems import Mismatch
from .references import resolve_ref

Fits = Callable[[Any, Any], bool]
NUMBER_MARK = "x-python-number"


class Rewrite:
    """Walks a value beside its schema, taking the first branch of a union that fits."""

    def __init__(self, root: dict[str, Any], fits: Fits) -> None:
        self._root, self._fits = root, fits
        self._done: dict[tuple[int, int], tuple[Any, Any]] = {}

    def __call__(self, value: Any, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return value
        # Remembered, because each branch of a union may lead to the same children.
        if (key := (id(value), id(schema))) not in self._done:
            changed = self._by_parts(self.before(value, schema), schema)
            self._done[key] = self.after(self._children(changed, schema), schema), value
        return self._done[key][0]

    def before(self, value: Any, schema: dict[str, Any]) -> Any:
        return value

    def after(self, value: Any, schema: dict[str, Any]) -> Any:
        return value

    def takes_branch(self, value: Any, branch: Any) -> bool:
        return self._fits(value, branch)

    def _by_parts(self, value: Any, schema: dict[str, Any]) -> Any:
        if "$ref" in schema:
            value = self(value, resolve_ref(self._root, schema["$ref"]))
        for part in schema.get("allOf", ()):
            value = self(value, part)
        for branch in schema.get("anyOf") or schema.get("oneOf") or ():
            if self.takes_branch(value, branch):
                return self(value, branch)
        return value

    def _children(self, value: Any, schema: dict[str, Any]) -> Any:
        """The very same value if no child changed, so that what is known of it still holds."""
        if isinstance(value, list):
            first, others = schema.get("prefixItems", ()), schema.get("items")
            items = [self(v, first[i] if i < len(first) else others) for i, v in enumerate(value)]
            return value if all(a is b for a, b in zip(items, value, strict=True)) else items
        if isinstance(value, dict):
            known, others = schema.get("properties", {}), schema.get("additionalProperties")
            if "patternProperties" in schema:
                others = None
            fields = {name: self(v, known.get(name, others)) for name, v in value.items()}
            return value if all(fields[name] is value[name] for name in value) else fields
        return value


class FillDefaults(Rewrite):
    def after(self, value: Any, schema: dict[str, Any]) -> Any:
        if not isinstance(value, dict):
            return value
        missing = {
            name: copy.deepcopy(field["default"])
            for name, field in schema.get("properties", {}).items()
            if name not in value and isinstance(field, dict) and "default" in field
        }
        return value | missing if missing else value


class Mend(Rewrite):
    """Undoes two slips whose meaning is certain. What fits already is left as it is."""

    def __init__(
        self, root: dict[str, Any], fits: Fits, null_means_absent: bool, keep_digits: bool
    ) -> None:
        super().__init__(root, fits)
        self._null_means_absent, self._keep_digits = null_means_absent, keep_digits

    def __call__(self, value: Any, schema: Any) -> Any:
        if not isinstance(schema, dict) or self._fits(value, schema):
            return value
        return super().__call__(value, schema)

    def takes_branch(self, value: Any, branch: Any) -> bool:
        return self._fits(self(value, branch), branch)

    def before(self, value: Any, schema: dict[str, Any]) -> Any:
        """A list or an object that was sent as its JSON text."""
        types = schema.get("type", ())
        if not isinstance(value, str) or "string" in types:
            return value
        if not ("array" in types or "object" in types or "properties" in schema):
            return value
        try:
            decoded = parse_json(value, self._keep_digits)
        except Mismatch:
            return value
        return decoded if isinstance(decoded, (dict, list)) else value

    def after(self, value: Any, schema: dict[str, Any]) -> Any:
        """A null that strict modes write for a field that is left out."""
        if not (self._null_means_absent and isinstance(value, dict)):
            return value
        absent = {
            name
            for name, field in schema.get("properties", {}).items()
            if value.get(name, ...) is None
            and name not in schema.get("required", ())
            and not self._fits(None, field)
        }
        return {name: v for name, v in value.items() if name not in absent} if absent else value


class KeepNumbers(Rewrite):
    """Pydantic reads JSON numbers through a float, which drops digits and overflows silently."""

    def after(self, value: Any, schema: dict[str, Any]) -> Any:
        kind = schema.get(NUMBER_MARK)
        if kind == "decimal" and isinstance(value, Written):
            return value.digits
        if kind == "float" and isinstance(value, int) and abs(value) > sys.float_info.max:
            raise Mismatch.of("out_of_range", "A number is too large for its field.")
        return value
