"""Keep an edit of the file from parting an endpoint and what was meant for it."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from llmbay import Host, Route, RouteSettings, Section, field_key, start_thread

from ._fields import find

Heading = tuple[str, ...]
"""SECTION, or SECTION.routes.NAME."""


class Destination(NamedTuple):
    """What the file says of one route. It may be invalid."""

    origin: str | None
    key_name: str | None
    header_fields: list[str]
    """Each `extra_headers` that has something in it, the route's or a model's."""


def destination(data: Mapping[str, Any], heading: Heading) -> Destination:
    fields = _fields_under(data, heading)
    holders = {heading: fields}
    holders |= {(*heading, "models", m): v for m, v in _mapping(_field(fields, "models")).items()}
    headers = [at for at, holder in holders.items() if _field(holder, "extra_headers")]
    url, key_name = _field(fields, "base_url"), _field(fields, "api_key_env")
    return Destination(
        _origin(url),
        str(key_name) if key_name else None,
        [".".join((*at, "extra_headers")) for at in headers],
    )


def lost_urls(
    before: Mapping[str, Any], after: Mapping[str, Any], sections: Sequence[Section]
) -> Iterator[tuple[Heading, str]]:
    """Each route whose URL an edit takes away, with the field as it was spelt."""
    for name in (s.name for s in sections if issubclass(s.model, RouteSettings)):
        further = _mapping(_field(_field(after, name), "routes"))
        for heading in [(name,), *((name, "routes", route) for route in further)]:
            lost = _url_field(before, heading, sections)
            if lost and not _url_field(after, heading, sections):
                yield heading, lost


def bound_origins(host: Host, route: Route) -> tuple[str, ...] | None:
    """On a thread of its own, because the caller's may be running an event loop."""
    return start_thread(lambda: asyncio.run(host.key_origins(route)), "llmbay-keys").result()


def _url_field(
    data: Mapping[str, Any], heading: Heading, sections: Sequence[Section]
) -> str | None:
    """`base_url` as it is spelt, or misspelt: removing that slip would let the rest go live."""
    for name, value in _fields_under(data, heading).items():
        if field_key(name) == field_key("base_url") or (
            name and _origin(value) and find((*heading, name), data, sections).unknown
        ):
            return name
    return None


def _origin(url: object) -> str | None:
    with contextlib.suppress(ValueError):
        return Route("any", RouteSettings(base_url=str(url))).origin
    return None


def _fields_under(data: Mapping[str, Any], heading: Heading) -> Mapping[str, Any]:
    for depth, name in enumerate(heading):  # only a route's name is taken exactly as written
        data = _mapping(_field(data, name) if depth < 2 else data.get(name))
    return data


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _field(fields: Any, name: str) -> Any:
    wanted = field_key(name)
    return next((v for spelt, v in _mapping(fields).items() if field_key(spelt) == wanted), None)
