"""Say what is wrong with a model's JSON, in words that the model can act on."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import msgspec
lazy import pydantic
lazy from jsonschema import ValidationError
lazy from jsonschema.protocols import Validator

from .calls import Problem, ProblemKind

Path = tuple[str | int, ...]
MOST_PROBLEMS = 8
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
    def of(cls, kind: ProblemKind, message: str) -> Mismatch:
        return cls([Problem(kind, message)])

    @classmethod
    def from_pydantic(cls, error: pydantic.ValidationError) -> Mismatch:
        return cls(
            [
                problem(
                    "invalid_value", e["loc"], f"is invalid: {e['msg']}; got {show(e['input'])}"
                )
                for e in error.errors()[:MOST_PROBLEMS]
            ]
        )


def problems(validator: Validator, value: Any) -> list[Problem]:
    errors = islice(validator.iter_errors(value), MOST_PROBLEMS)
    return [found for error in errors for found in _explain(validator, error, ())]


def _explain(validator: Validator, error: ValidationError, above: Path) -> list[Problem]:
    path, rule = (*above, *error.path), str(error.validator)
    wanted: Any = error.validator_value
    value: Any = error.instance
    schema: Any = error.schema
    got = f"got {show(value)}"
    if rule == "required":
        missing = [name for name in wanted if name not in value]
        return [problem("missing_field", (*path, n), "is required but missing") for n in missing]
    if rule in ("additionalProperties", "unevaluatedProperties", "unevaluatedItems"):
        is_plain = rule == "additionalProperties" and "patternProperties" not in schema
        return [stray(path, schema.get("properties", ()) if is_plain else None)]
    if rule == "type":
        types = wanted if isinstance(wanted, str) else " or ".join(wanted)
        return [problem("wrong_type", path, f"must be of type {types}; {got}")]
    if rule in ("enum", "const"):
        choices = show(wanted if rule == "enum" else [wanted], 400)
        return [problem("not_in_enum", path, f"must be one of {choices}; {got}")]
    if rule in _RANGES:
        return [problem("out_of_range", path, f"must be {_RANGES[rule].format(wanted)}; {got}")]
    if rule in ("anyOf", "oneOf"):
        branches = [validator.evolve(schema=branch) for branch in wanted]
        faults = [list(islice(b.iter_errors(value), MOST_PROBLEMS)) for b in branches]
        if all(faults):
            return _explain_union(validator, faults, path, got)
    return [problem("invalid_value", path, f"must satisfy {rule}: {show(wanted)}; {got}")]


def _explain_union(
    validator: Validator, faults: list[list[ValidationError]], path: Path, got: str
) -> list[Problem]:
    """Of the branches of the right type, the nearest miss has the useful complaint."""
    if near := [errors for errors in faults if errors[0].validator != "type" or errors[0].path]:
        nearest = min(near, key=_distance)
        return _explain(validator, nearest[0], path)
    types = " or ".join(dict.fromkeys(str(errors[0].validator_value) for errors in faults))
    return [problem("wrong_type", path, f"must be of type {types}; {got}")]


def _distance(errors: list[ValidationError]) -> tuple[bool, int, int]:
    """A wrong constant shows that the model meant another branch."""
    return any(error.validator == "const" for error in errors), len(errors), -len(errors[0].path)


def stray(path: Path, fields: Iterable[str] | None) -> Problem:
    known = "" if fields is None else f"; the fields are: {', '.join(fields) or 'none'}"
    return problem("extra_field", path, f"is not allowed{known}")


def problem(kind: ProblemKind, path: Path, fault: str) -> Problem:
    field = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path).removeprefix(".")
    subject = f"Field {field[:200]!r}" if field else "The value"
    return Problem(kind, f"{subject} {fault}.", field)


def _plain(value: object) -> object:
    return float(value) if isinstance(value, float) else repr(value)


def show(value: Any, most: int = 80) -> str:
    text = msgspec.json.encode(value, enc_hook=_plain).decode()
    return text if len(text) <= most else f"{text[:most]}..."
