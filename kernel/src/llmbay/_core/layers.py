"""Lay the settings of several sources over each other.

A route's URL, key name and headers are one unit: a layer that moves the route to another origin
does not inherit the key name or the headers that came with the URL beneath it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from .routes import origin_of
from .settings import FieldPath, field_key

Locate = Callable[[FieldPath], str | None]


class Layer(msgspec.Struct, frozen=True):
    """What one source says. `locate` turns a field's path into, say, `settings.yaml:12`."""

    name: str
    priority: int
    data: Mapping[str, Any]
    locate: Locate | None = None
    faults: Mapping[FieldPath, str] = {}
    """Fields that the source itself found wrong. Each has its section refused."""


class Joins(msgspec.Struct):
    """The places of the routes that are made of several layers in a way that needs care."""

    lost_key_name: set[FieldPath] = set()
    borrowed_url: set[FieldPath] = set()
    """A layer gives the route a key name or headers, and leaves its URL to a lower one."""


def merge(layers: Iterable[Layer]) -> tuple[dict[str, Any], Joins]:
    merged: dict[str, Any] = {}
    joins = Joins()
    for layer in layers:
        merged = _merge(merged, layer.data, (), joins)
    return merged, joins


def _merge(
    under: Mapping[str, Any], over: Mapping[str, Any], at: FieldPath, joins: Joins
) -> dict[str, Any]:
    old, new = (origin_in(f.get("baseurl") or f.get("url")) for f in map(fields_of, (under, over)))
    if new:
        joins.borrowed_url.discard(at)
    elif old and _without_secrets(over) != over:
        joins.borrowed_url.add(at)
    if old and new and old != new:
        if fields_of(under).get("apikeyenv"):
            joins.lost_key_name.add(at)
        under = _without_secrets(under)
    scalars = {field_key(key) for key, value in over.items() if not isinstance(value, Mapping)}
    merged = {k: v for k, v in under.items() if k in over or field_key(k) not in scalars}
    for key, value in over.items():
        if isinstance(merged.get(key), Mapping) and (value is None or isinstance(value, Mapping)):
            value = _merge(merged[key], value or {}, (*at, key), joins)
        merged[key] = value
    return merged


def _without_secrets(route: Mapping[str, Any]) -> dict[str, Any]:
    kept = {}
    for key, value in route.items():
        if field_key(key) == "models" and isinstance(value, Mapping):
            kept[key] = {
                model: _without_secrets(facts) if isinstance(facts, Mapping) else facts
                for model, facts in value.items()
            }
        elif not (value and field_key(key) in ("apikeyenv", "extraheaders", "headers")):
            kept[key] = value
    return kept


def fields_of(value: object) -> dict[str, Any]:
    """A mapping by `field_key`, so that any spelling is found. Anything else has no fields."""
    return {field_key(k): v for k, v in value.items()} if isinstance(value, Mapping) else {}


def origin_in(value: object) -> str | None:
    """The origin of a value that has yet to be validated, if it is a URL."""
    with contextlib.suppress(ValueError):
        if isinstance(value, str) and "://" in value:
            return origin_of(value.strip())
    return None
