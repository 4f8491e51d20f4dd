"""Lay the settings of several sources over each other.

A route's URL, key name and headers are one unit: a layer that moves the route to another origin
does not inherit the key name or the headers that came with the URL beneath it. A sign-in opens
far more than a key does, so `auth` stays behind even if the layer beneath gave no URL.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from .endpoints import origin_of
from .settings import FieldPath, field_key

_SECRETS = ("apikeyenv", "auth", "endpoints", "extraheaders", "headers")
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
    old, new = _origins(under), _origins(over)
    if new:
        joins.borrowed_url.discard(at)
    elif old and _without_secrets(over) != over:
        joins.borrowed_url.add(at)
    loses_urls = _lists_urls(under) and listed_in(over) and not new
    if (new - old or loses_urls) and fields_of(under).get("auth"):
        joins.lost_key_name.add(at)
        under = {key: value for key, value in under.items() if field_key(key) != "auth"}
    if old and (new - old or loses_urls):
        if any(each.get("apikeyenv") for each in (fields_of(under), *listed_in(under))):
            joins.lost_key_name.add(at)
        under = _without_secrets(under)
    if new and (_lists_urls(under) or _lists_urls(over)):  # one URL and a list replace each other
        under = {k: v for k, v in under.items() if field_key(k) not in ("baseurl", "endpoints")}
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
        elif not (value and field_key(key) in _SECRETS):
            kept[key] = value
    return kept


def _origins(route: Mapping[str, Any]) -> set[str]:
    places = (fields_of(route), *listed_in(route))
    return set(filter(None, (origin_in(each.get("baseurl") or each.get("url")) for each in places)))


def _lists_urls(route: Mapping[str, Any]) -> bool:
    return any("baseurl" in each for each in listed_in(route))


def listed_in(route: object) -> list[dict[str, Any]]:
    """The fields of each of a route's `endpoints`, which have yet to be validated."""
    listed = fields_of(route).get("endpoints")
    return [*map(fields_of, listed)] if isinstance(listed, (list, tuple)) else []


def copied(value: Any) -> Any:
    """Layers are merged again on every change, which must not meet edits that nobody published."""
    if isinstance(value, Mapping):
        return {key: copied(item) for key, item in value.items()}
    return [*map(copied, value)] if isinstance(value, list) else value


def fields_of(value: object) -> dict[str, Any]:
    """A mapping by `field_key`, so that any spelling is found. Anything else has no fields."""
    return {field_key(k): v for k, v in value.items()} if isinstance(value, Mapping) else {}


def origin_in(value: object) -> str | None:
    """The origin of a value that has yet to be validated, if it is a URL."""
    with contextlib.suppress(ValueError):
        if isinstance(value, str) and "://" in value:
            return origin_of(value.strip())
    return None
