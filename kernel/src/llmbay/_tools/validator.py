"""jsonschema, with our own form of the keywords that it gets wrong or makes explosive.

Only this module imports it, and late: it takes a fifth of the start-up, and few calls need it.
No part of a value is judged twice by one reference or one branch, so no schema is exponential.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from fractions import Fraction
from functools import cache, partial
from itertools import islice
from typing import Any

import jsonschema
import referencing
from jsonschema import ValidationError
from jsonschema.protocols import Validator
from referencing.exceptions import Unresolvable

from .backtracking import Allowance
from .formats import FORMATS, FORMATS_OF_TYPES
from .patterns import matcher
from .problems import MOST_PROBLEMS
from .references import refs_of, resolve_ref

Errors = Iterator[ValidationError]
BAD_REFERENCE = Unresolvable
_LATEST, _SEVENTH = jsonschema.Draft202012Validator, jsonschema.Draft7Validator


class _Check:
    def __init__(self, root: Any) -> None:
        self.root, self.allowance = root, Allowance()
        self.memory: dict[tuple[object, int, int], tuple[Any, Any]] = {}


_current: ContextVar[_Check] = ContextVar("check")


def make(rules: dict[str, Any], dialect: str, of_type: bool) -> Validator:
    stock = jsonschema.validators.validator_for({"$schema": dialect}, _LATEST)
    kind = _extended(_LATEST if stock is jsonschema.Draft3Validator else stock)
    return kind(rules, registry=referencing.Registry(), format_checker=_formats(of_type))


@contextlib.contextmanager
def one_check(validator: Validator) -> Iterator[None]:
    token = _current.set(_Check(validator.schema))
    try:
        yield
    finally:
        _current.reset(token)


def fits(validator: Any, value: Any, schema: Any) -> bool:
    memory, key = _current.get().memory, (fits, id(value), id(schema))
    if key not in memory:  # the value is held, so that nothing else gets its id
        memory[key] = next(validator.descend(value, schema), None) is None, value
    verdict: bool = memory[key][0]
    return verdict


def _reference(stock: Any, validator: Validator, ref: str, value: Any, schema: Any) -> Errors:
    memory, key = _current.get().memory, (stock, id(value), id(schema))
    if key not in memory:
        memory[key] = [*islice(stock(validator, ref, value, schema), MOST_PROBLEMS)], value
    for error in memory[key][0]:  # as copies, because each caller adds to an error's path
        yield ValidationError(
            error.message,
            validator=error.validator,
            validator_value=error.validator_value,
            instance=error.instance,
            schema=error.schema,
            path=error.path,
        )


def _any_of(validator: Validator, branches: list[Any], value: Any, schema: Any) -> Errors:
    if not any(fits(validator, value, branch) for branch in branches):
        yield ValidationError("no branch fits")


def _one_of(validator: Validator, branches: list[Any], value: Any, schema: Any) -> Errors:
    if sum(fits(validator, value, branch) for branch in branches) != 1:
        yield ValidationError("not exactly one branch fits")


def _items(validator: Any, rule: Any, value: Any, schema: Any) -> Errors:
    """Many schemas write a tuple in the older way without naming their draft."""
    if not isinstance(rule, list):
        yield from _LATEST.VALIDATORS["items"](validator, rule, value, schema)
        return
    yield from _LATEST.VALIDATORS["prefixItems"](validator, rule, value, schema)
    others = schema.get("additionalItems", True)
    yield from _LATEST.VALIDATORS["items"](validator, others, value, {"prefixItems": rule})


def _exclusive(keyword: str, validator: Any, limit: Any, value: Any, schema: Any) -> Errors:
    """In the fourth draft, and in OpenAPI, it is a flag on `minimum` or `maximum`."""
    if isinstance(limit, bool):
        limit = schema.get(keyword.removeprefix("exclusive").lower()) if limit else None
    if limit is not None and any(_LATEST.VALIDATORS[keyword](validator, limit, value, schema)):
        yield ValidationError("out of range", validator_value=limit)


def _unique_items(validator: Validator, wanted: bool, value: Any, schema: Any) -> Errors:
    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError("an item is repeated")


def _hashable(value: Any) -> object:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else value


def _multiple_of(validator: Validator, step: float, value: Any, schema: Any) -> Errors:
    """In decimal, as both were written: in binary, 0.07 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError("not a multiple")


def _matches(pattern: str, text: str) -> bool:
    return matcher(pattern)(text, _current.get().allowance)


def _pattern(validator: Validator, pattern: str, value: Any, schema: Any) -> Errors:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError("no match")


def _pattern_properties(validator: Any, rules: Any, value: Any, schema: Any) -> Errors:
    for name in value if isinstance(value, dict) else ():
        for pattern, rule in rules.items():
            if _matches(pattern, name):
                yield from validator.descend(value[name], rule, path=name)


def _is_declared(name: str, schema: Any) -> bool:
    patterns = schema.get("patternProperties", ())
    return name in schema.get("properties", ()) or any(_matches(p, name) for p in patterns)


def _additional_properties(validator: Any, rule: Any, value: Any, schema: Any) -> Errors:
    if isinstance(value, dict):
        others = [name for name in value if not _is_declared(name, schema)]
        yield from _each(validator, rule, value, others)


def _unevaluated(kind: type, validator: Any, rule: Any, value: Any, schema: Any) -> Errors:
    if isinstance(value, kind):
        evaluated = _evaluated(validator, value, schema)
        yield from _each(validator, rule, value, [p for p in _places(value) if p not in evaluated])


def _each(validator: Any, rule: Any, value: Any, places: list[Any]) -> Errors:
    for place in places:
        if rule is False:
            yield ValidationError("not allowed", path=[place])
        else:
            yield from validator.descend(value[place], rule, path=place)


def _places(value: Any) -> Any:
    return value if isinstance(value, dict) else range(len(value))


def _evaluated(validator: Any, value: Any, schema: dict[str, Any]) -> set[Any]:
    """The keys or positions that `schema` speaks of, leaving aside its own `unevaluated` rule."""
    check, key = _current.get(), (_evaluated, id(value), id(schema))
    if key not in check.memory:
        places = _named_by(validator, value, schema)
        rest = "unevaluatedProperties" if isinstance(value, dict) else "unevaluatedItems"
        for part in _parts_that_apply(validator, value, schema):
            if isinstance(part, dict):
                places.update(
                    _places(value) if rest in part else _evaluated(validator, value, part)
                )
        check.memory[key] = places, value
    found: set[Any] = check.memory[key][0]
    return found


def _named_by(validator: Any, value: Any, schema: dict[str, Any]) -> set[Any]:
    if isinstance(value, dict):
        return {
            key for key in value if "additionalProperties" in schema or _is_declared(key, schema)
        }
    first, others = schema.get("prefixItems", ()), schema.get("items")
    if isinstance(others, list):
        first, others = others, schema.get("additionalItems")
    return {
        position
        for position, item in enumerate(value)
        if position < len(first)
        or others is not None
        or ("contains" in schema and fits(validator, item, schema["contains"]))
    }


def _parts_that_apply(validator: Any, value: Any, schema: dict[str, Any]) -> list[Any]:
    parts = [resolve_ref(_current.get().root, ref) for ref in refs_of(schema)]
    parts += schema.get("allOf", ())
    branches = (*schema.get("anyOf", ()), *schema.get("oneOf", ()))
    parts += [branch for branch in branches if fits(validator, value, branch)]
    if "if" in schema:
        holds = fits(validator, value, schema["if"])
        parts += [schema["if"], schema.get("then")] if holds else [schema.get("else")]
    if isinstance(value, dict):
        parts += [rule for key, rule in schema.get("dependentSchemas", {}).items() if key in value]
    return parts


@cache
def _formats(of_type: bool) -> jsonschema.FormatChecker:
    def on_text(check: Callable[[str], object], value: object) -> bool:
        return not isinstance(value, str) or bool(check(value))

    formats = jsonschema.FormatChecker(())
    for name, check in (FORMATS_OF_TYPES if of_type else FORMATS).items():
        formats.checks(name, ValueError)(partial(on_text, check))
    return formats


@cache
def _extended(stock: Any) -> type[Validator]:
    keywords: dict[str, Any] = {
        "anyOf": _any_of,
        "oneOf": _one_of,
        "items": _items,
        "uniqueItems": _unique_items,
        "multipleOf": _multiple_of,
        "exclusiveMinimum": partial(_exclusive, "exclusiveMinimum"),
        "exclusiveMaximum": partial(_exclusive, "exclusiveMaximum"),
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "unevaluatedProperties": partial(_unevaluated, dict),
        "unevaluatedItems": partial(_unevaluated, list),
        "dependencies": _SEVENTH.VALIDATORS["dependencies"],
    }
    for keyword in stock.VALIDATORS.keys() & {"$ref", "$dynamicRef", "$recursiveRef"}:
        keywords[keyword] = partial(_reference, stock.VALIDATORS[keyword])
    return jsonschema.validators.extend(stock, keywords)  # type: ignore[no-untyped-call,no-any-return]
