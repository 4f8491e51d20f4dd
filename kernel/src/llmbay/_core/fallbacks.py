"""Refuse an edit by which a route would fall from a written URL, or key name, to a default.

A cut file, a renamed heading and a commented line all look like that. Each would send a gateway's
key to the vendor, or the vendor's key to a gateway.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from .layers import fields_of, listed_in, origin_in
from .routes import Route
from .settings import FieldError, FieldPath


class Written(msgspec.Struct, frozen=True):
    """What the settings themselves say of a route, as opposed to its backend's defaults."""

    place: FieldPath = ()
    anything: bool = False
    base_url: str | None = None
    key_names: tuple[str | None, ...] = ()
    """One if `auth` is written, or `api_key_env`, be that as null."""
    url_is_borrowed: bool = False
    signs_in: bool = False


def written_of(
    routes: Sequence[Route], section: str, data: Any, borrowed_url: Collection[FieldPath]
) -> dict[str, Written]:
    """A route's fields are beneath its name or, where that is not found, the section's own."""
    places: dict[str, list[tuple[FieldPath, Any]]] = {route.name: [] for route in routes}
    for place, value in _entries(data, ()):
        if place[-1] != section:
            places.get(str(place[-1]), []).append((place, value))
    own = {name: value for name, value in fields_of(data).items() if name != "routes"}
    written = {}
    for route in routes:
        found = places[route.name] or [((), own)]
        # The name may also be that of a model or a header, so the place with the URL is preferred.
        with_url = [entry for entry in found if _has_origin(entry[1], route.origin)]
        place, value = (with_url or found)[0]
        is_named = any("apikeyenv" in each for each in (fields_of(value), *listed_in(value)))
        signs_in = bool(route.settings.auth)
        names = (route.api_key_env,) if is_named or signs_in else ()
        url = route.base_url if with_url else None
        written[route.name] = Written(
            place, bool(place or own), url, names, place in borrowed_url, signs_in
        )
    return written


def refuse_fallback(
    route: Route, before: Written, now: Written, lost_key_name: Collection[FieldPath]
) -> None:
    to_default = before.base_url not in (None, route.base_url) and not now.base_url
    to_lower_layer = now.url_is_borrowed and not before.url_is_borrowed
    if to_default or (to_lower_layer and origin_in(before.base_url) not in (None, route.origin)):
        raise FieldError(
            now.place,
            f"route {route.name!r} has lost its base_url, and does not fall back to "
            f"{route.base_url or 'a default'}; restore the URL or, to go there, write that one",
        )
    if now.key_names or not route.api_key_env:
        return
    default = route.default_url or type(route.settings).model_fields["base_url"].default
    is_elsewhere = now.base_url and route.origin != origin_in(default)
    had_another = before.key_names not in ((), (route.api_key_env,))
    if now.place in lost_key_name or before.signs_in or (is_elsewhere and had_another):
        raise FieldError(
            now.place,
            f"route {route.name!r} has lost the name of its key, and does not fall back to "
            f"{route.api_key_env}; beside its base_url, write api_key_env with the key for "
            f"{route.origin}, or with null for none, or write auth",
        )


def _entries(data: Any, above: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    for key, value in data.items() if isinstance(data, Mapping) else ():
        yield (*above, key), value
        yield from _entries(value, (*above, key))


def _has_origin(fields: Any, origin: str | None) -> bool:
    """In any field, since a backend may have a name of its own for the URL."""
    values = [*fields.values()] if isinstance(fields, Mapping) else [fields]
    values += [each.get("baseurl") for each in listed_in(fields)]
    return origin is not None and origin in map(origin_in, values)
