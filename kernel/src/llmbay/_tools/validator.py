"""jsonschema, with our own form of the keywords that it gets wrong or makes explosive.

Only this module imports it, and late: it takes a fifth of the start-up, and few calls need it.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from datetime import datetime
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

import jsonschema
import pydantic_core
import referencing
from jsonschema import ValidationError
from jsonschema.protocols import Validator
from referencing.exceptions import Unresolvable

Errors = Iterator[ValidationError]
BAD_SCHEMA = (jsonschema.SchemaError, Unresolvable, re.error, pydantic_core.SchemaError)
_remembered: ContextVar[dict[tuple[int, int], tuple[bool, Any]]] = ContextVar("remembered")


def make(schema: Mapping[str, Any]) -> Validator:
    if not isinstance(schema.get("$schema", ""), str):
        raise jsonschema.SchemaError("$schema must be a URL")
    stock = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    stock.check_schema(dict(schema), format_checker=None)  # type: ignore[call-arg]
    # With `$schema` left in, a reference to the root would bring the stock keywords back.
    rules = {key: rule for key, rule in schema.items() if key != "$schema"}
    kind = _extended(stock)
    return kind(rules, registry=referencing.Registry(), format_checker=_formats(stock))


@contextlib.contextmanager
def remembering() -> Iterator[None]:
    """Without memory, each level of a recursive union would multiply the work."""
    token = _remembered.set({})
    try:
        yield
    finally:
        _remembered.reset(token)


def fits(validator: Any, value: Any, schema: Any) -> bool:
    memory, key = _remembered.get(), (id(value), id(schema))
    if key not in memory:  # the value is held, so that nothing else gets its id
        memory[key] = next(validator.descend(value, schema), None) is None, value
    return memory[key][0]


def _any_of(validator: Validator, branches: list[Any], value: Any, schema: Any) -> Errors:
    if not any(fits(validator, value, branch) for branch in branches):
        yield ValidationError("no branch fits")


def _one_of(validator: Validator, branches: list[Any], value: Any, schema: Any) -> Errors:
    if sum(fits(validator, value, branch) for branch in branches) != 1:
        yield ValidationError("not exactly one branch fits")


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


def _pattern(validator: Validator, pattern: str, value: Any, schema: Any) -> Errors:
    if isinstance(value, str) and not _matcher(pattern)(value):
        yield ValidationError("no match")


@lru_cache(maxsize=1024)
def _matcher(pattern: str) -> Callable[[str], object]:
    """Python's engine is the nearer to the standard's, but only pydantic's has Unicode classes."""
    if not re.search(r"\\[pP]\{", pattern):
        return re.compile(pattern).search
    text = pydantic_core.core_schema.str_schema(pattern=pattern)
    return pydantic_core.SchemaValidator(text).isinstance_python


@cache
def _formats(stock: type[Validator]) -> jsonschema.FormatChecker:
    """jsonschema lets any text pass for a date-time unless a further package is installed."""
    formats = jsonschema.FormatChecker(())
    formats.checkers.update(stock.FORMAT_CHECKER.checkers)
    formats.checks("date-time", ValueError)(
        lambda value: not isinstance(value, str) or bool(datetime.fromisoformat(value.upper()))
    )
    return formats


@cache
def _extended(stock: type[Validator]) -> type[Validator]:
    keywords = {
        "anyOf": _any_of,
        "oneOf": _one_of,
        "uniqueItems": _unique_items,
        "multipleOf": _multiple_of,
        "pattern": _pattern,
    }
    return jsonschema.validators.extend(stock, keywords)  # type: ignore[no-untyped-call,no-any-return]
