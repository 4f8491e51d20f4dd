"""Check JSON that a model wrote against a JSON Schema, and fill in its defaults.

Only references within the schema are followed, so checking never opens a connection.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import msgspec

from .._core.errors import LLMError
from .calls import Problem
from .problems import Mismatch, problems, show
from .references import resolve_ref

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

MAX_NESTING = 64
Fits = Callable[[Any, Any], bool]


def parse_json(text: str) -> Any:
    try:
        value = msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        message = f"Expected one JSON value, but got {show(text)}: {error}."
        raise Mismatch([Problem("not_json", message)]) from None
    except RecursionError:
        raise _too_deep() from None
    level = [value] if text.count("{") + text.count("[") > MAX_NESTING else []
    for _ in range(MAX_NESTING):
        level = [child for node in level for child in _children(node)]
    if any(isinstance(node, (dict, list)) for node in level):
        raise _too_deep()
    return value


def _children(node: Any) -> Any:
    return node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()


def _too_deep() -> LLMError:
    return LLMError(f"The model's JSON is nested over {MAX_NESTING} deep.", code="too_large")


class Schema:
    def __init__(self, schema: Mapping[str, Any], owner: str) -> None:
        self._owner = owner
        try:
            self.root: dict[str, Any] = msgspec.to_builtins(dict(schema))
            """A copy, so that the schema that is sent stays the one that is checked against."""
        except (TypeError, ValueError) as error:
            raise self._invalid(f"it is not JSON ({error}). Write it as a JSON Schema") from None
        for ref in _refs(self.root):
            try:
                resolve_ref(self.root, ref)
            except (LookupError, TypeError):
                raise self._invalid(
                    f"its $ref {ref!r} points at nothing within it, and schemas are never "
                    "fetched. Put the definition under $defs"
                ) from None

    def accepted(self, value: Any, *, null_means_absent: bool) -> Any:
        """`value`, or `Mismatch`. Strict modes write null for a field that is left out."""
        with self._checking() as fits:
            if self._validator.is_valid(value):
                return value
            if null_means_absent:
                value = _Rewrite(self.root, fits, fill=False)(value, self.root)
            if found := problems(self._validator, value):
                raise Mismatch(found)
            return value

    def with_defaults(self, value: Any) -> Any:
        if not self._has_defaults:
            return value
        with self._checking() as fits:
            return _Rewrite(self.root, fits, fill=True)(value, self.root)

    def refuse_if_invalid(self) -> None:
        with self._checking():
            pass

    @cached_property
    def _has_defaults(self) -> bool:
        return any("default" in node for node in _objects(self.root))

    @cached_property
    def _validator(self) -> Validator:
        from .validator import make

        return make(self.root)

    @contextlib.contextmanager
    def _checking(self) -> Iterator[Fits]:
        from . import validator

        try:
            with validator.remembering():
                yield partial(validator.fits, self._validator)
        except RecursionError:
            raise _too_deep() from None
        except validator.BAD_SCHEMA as error:
            where = f"at {error.json_path}, " if hasattr(error, "json_path") else ""
            raise self._invalid(where + str(error).partition("\n")[0][:300]) from None

    def _invalid(self, reason: str) -> LLMError:
        return LLMError(f"The schema of {self._owner} is invalid: {reason}.", "invalid_request")


class _Rewrite:
    """Makes a copy of a value with defaults filled in, or else with stand-in nulls removed."""

    def __init__(self, root: Mapping[str, Any], fits: Fits, fill: bool) -> None:
        self._root, self._fits, self._fill = root, fits, fill
        self._done: dict[tuple[int, int], tuple[Any, Any]] = {}

    def __call__(self, value: Any, schema: Any) -> Any:
        if not isinstance(schema, dict) or not isinstance(value, (dict, list)):
            return value
        # Remembered, because each branch of a union may lead to the same children.
        if (key := (id(value), id(schema))) not in self._done:
            self._done[key] = self._own_fields(self._by_parts(value, schema), schema), value
        return self._done[key][0]

    def _by_parts(self, value: Any, schema: dict[str, Any]) -> Any:
        if "$ref" in schema:
            value = self(value, resolve_ref(self._root, schema["$ref"]))
        for part in schema.get("allOf", ()):
            value = self(value, part)
        for branch in schema.get("anyOf") or schema.get("oneOf") or ():
            if self._fits(value if self._fill else self(value, branch), branch):
                return self(value, branch)
        return value

    def _own_fields(self, value: Any, schema: dict[str, Any]) -> Any:
        if isinstance(value, list):
            return [self(item, schema.get("items")) for item in value]
        properties, others = schema.get("properties", {}), schema.get("additionalProperties")
        value = {name: self(item, properties.get(name, others)) for name, item in value.items()}
        for name, field in properties.items():
            if self._fill:
                if name not in value and isinstance(field, dict) and "default" in field:
                    value[name] = copy.deepcopy(field["default"])
            elif name in value and value[name] is None:
                optional = name not in schema.get("required", ())
                if optional and not self._fits(None, field):
                    del value[name]
        return value


def _objects(node: Any) -> Iterator[dict[str, Any]]:
    pending = [node]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
        pending.extend(_children(node))


def _refs(root: Any) -> Iterator[str]:
    for node in _objects(root):
        yield from (node[k] for k in ("$ref", "$dynamicRef") if isinstance(node.get(k), str))
