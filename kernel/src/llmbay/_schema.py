"""Check JSON that a model wrote against a JSON Schema, and say what is wrong in its terms.

Only references within the schema are followed, so checking never opens a connection.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import msgspec

from ._blocks import Problem, ProblemKind
from ._errors import LLMError

if TYPE_CHECKING:
    import pydantic
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

MAX_NESTING = 64
_MOST_PROBLEMS = 8
_RANGES = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "more than {}",
    "exclusiveMaximum": "less than {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
}


class Mismatch(Exception):
    """The value does not fit. The first problem gives the class, and the message lists all."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        message = " ".join(dict.fromkeys(problem.message for problem in problems))
        self.problem = Problem(problems[0].kind, message, problems[0].field)

    @classmethod
    def from_pydantic(cls, error: pydantic.ValidationError) -> Mismatch:
        return cls(
            [
                _problem(
                    "invalid_value", e["loc"], f"is invalid: {e['msg']}; got {_show(e['input'])}"
                )
                for e in error.errors()[:_MOST_PROBLEMS]
            ]
        )


def parse_json(text: str) -> Any:
    try:
        value = msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        message = f"Expected one JSON value, but got {_show(text)}: {error}."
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


def resolve_ref(root: Mapping[str, Any], ref: str) -> Any:
    """The part of `root` that a local `$ref` points at. Raises LookupError for any other."""
    if ref != "#" and not ref.startswith("#/"):
        raise LookupError(ref)
    node: Any = root
    for step in unquote(ref).split("/")[1:]:
        name = step.replace("~1", "/").replace("~0", "~")
        node = node[int(name)] if isinstance(node, list) and name.isdigit() else node[name]
    return node


class Schema:
    def __init__(self, schema: Mapping[str, Any], owner: str) -> None:
        self._root, self._owner = schema, owner
        for ref in _refs(schema):
            try:
                resolve_ref(schema, ref)
            except (LookupError, TypeError):
                raise self._invalid(
                    f"its $ref {ref!r} points at nothing within it, and schemas are never "
                    "fetched. Put the definition under $defs"
                ) from None

    def check(self, value: Any, *, null_means_absent: bool) -> Any:
        """`value` with defaults filled in. Strict modes write null for a field left out."""
        from referencing.exceptions import Unresolvable

        try:
            if not self.validator.is_valid(value):
                if null_means_absent:
                    value = self._rewrite(value, self._root, fill=False)
                if errors := list(islice(self.validator.iter_errors(value), _MOST_PROBLEMS)):
                    raise Mismatch([problem for error in errors for problem in _explain(error)])
            return self._rewrite(value, self._root, fill=True)
        except RecursionError:
            raise _too_deep() from None
        except Unresolvable as error:
            raise self._invalid(f"its $ref {error.ref!r} points at nothing within it") from None

    @cached_property
    def validator(self) -> Validator:
        # Imported late: it takes a fifth of the start-up, and most calls never need it.
        import jsonschema
        import referencing

        kind = jsonschema.validators.validator_for(self._root, jsonschema.Draft202012Validator)
        try:
            kind.check_schema(dict(self._root))
        except jsonschema.SchemaError as error:
            raise self._invalid(f"at {error.json_path}, {error.message}") from None
        return kind(self._root, registry=referencing.Registry(), format_checker=kind.FORMAT_CHECKER)

    def _invalid(self, reason: str) -> LLMError:
        return LLMError(f"The schema of {self._owner} is invalid: {reason}.", "invalid_request")

    def _fits(self, value: Any, schema: Any) -> bool:
        return self.validator.evolve(schema=schema).is_valid(value)

    def _rewrite(self, value: Any, schema: Any, fill: bool) -> Any:
        """A copy of `value` with defaults filled in, or else with stand-in nulls removed."""
        if not isinstance(schema, dict) or not isinstance(value, (dict, list)):
            return value
        if "$ref" in schema:
            value = self._rewrite(value, resolve_ref(self._root, schema["$ref"]), fill)
        for part in schema.get("allOf", ()):
            value = self._rewrite(value, part, fill)
        for branch in schema.get("anyOf") or schema.get("oneOf") or ():
            if fill and self._fits(value, branch):
                value = self._rewrite(value, branch, fill)
                break
            if not fill and self._fits(candidate := self._rewrite(value, branch, fill), branch):
                value = candidate
                break
        if isinstance(value, list):
            return [self._rewrite(item, schema.get("items"), fill) for item in value]
        properties, others = schema.get("properties", {}), schema.get("additionalProperties")
        value = {k: self._rewrite(v, properties.get(k, others), fill) for k, v in value.items()}
        for name, field in properties.items():
            if name in value:
                optional = name not in schema.get("required", ())
                if not fill and value[name] is None and optional and not self._fits(None, field):
                    del value[name]
            elif fill and isinstance(field, dict) and "default" in field:
                value[name] = copy.deepcopy(field["default"])
        return value


def _refs(node: Any) -> Iterator[str]:
    pending = [node]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield from (node[k] for k in ("$ref", "$dynamicRef") if isinstance(node.get(k), str))
        pending.extend(_children(node))


def _explain(error: ValidationError) -> list[Problem]:
    path, rule = tuple(error.absolute_path), str(error.validator)
    wanted: Any = error.validator_value
    value: Any = error.instance
    schema: Any = error.schema
    got = f"got {_show(value)}"
    if rule == "required":
        missing = [name for name in wanted if name not in value]
        return [_problem("missing_field", (*path, n), "is required but missing") for n in missing]
    if rule == "additionalProperties" and "patternProperties" not in schema:
        known = schema.get("properties", {})
        fault = f"is not allowed; the fields are: {', '.join(known) or 'none'}"
        extra = islice((name for name in value if name not in known), _MOST_PROBLEMS)
        return [_problem("extra_field", (*path, name), fault) for name in extra]
    if rule == "type":
        types = wanted if isinstance(wanted, str) else " or ".join(wanted)
        return [_problem("wrong_type", path, f"must be of type {types}; {got}")]
    if rule in ("enum", "const"):
        choices = _show(wanted if rule == "enum" else [wanted], 400)
        return [_problem("not_in_enum", path, f"must be one of {choices}; {got}")]
    if rule in _RANGES:
        return [_problem("out_of_range", path, f"must be {_RANGES[rule].format(wanted)}; {got}")]
    if error.context:
        # A union: the branch of the right type, if there is one, has the useful complaint.
        if near := [e for e in error.context if e.validator != "type" or e.relative_path]:
            return _explain(max(near, key=lambda e: len(e.relative_path)))
        types = " or ".join(dict.fromkeys(str(e.validator_value) for e in error.context))
        return [_problem("wrong_type", path, f"must be of type {types}; {got}")]
    return [_problem("invalid_value", path, f"must satisfy {rule}: {_show(wanted)}; {got}")]


def _problem(kind: ProblemKind, path: Sequence[str | int], fault: str) -> Problem:
    field = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path).removeprefix(".")
    subject = f"Field {field[:200]!r}" if field else "The value"
    return Problem(kind, f"{subject} {fault}.", field)


def _show(value: Any, most: int = 80) -> str:
    text = msgspec.json.encode(value, enc_hook=repr).decode()
    return text if len(text) <= most else f"{text[:most]}..."
