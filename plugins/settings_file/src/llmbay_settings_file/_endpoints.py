"""Keep a change of endpoint from taking along what was meant for the old one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from llmbay import (
    Kernel,
    LLMError,
    Route,
    RouteSettings,
    Section,
    SettingsError,
    field_key,
    hookimpl,
)

from ._fields import find


class Destination(NamedTuple):
    """What the file says of one route. It may be invalid."""

    origin: str | None
    key_name: str | None
    header_fields: list[str]
    """Each `extra_headers` that has something in it, the route's or a model's."""


def destination(data: Mapping[str, Any], heading: tuple[str, ...]) -> Destination:
    fields: Any = data
    for depth, name in enumerate(heading):  # SECTION, or SECTION.routes.NAME
        fields = _field(fields, name) if depth < 2 else _mapping(fields).get(name)
    holders = {heading: fields}
    holders |= {(*heading, "models", m): v for m, v in _mapping(_field(fields, "models")).items()}
    headers = [at for at, holder in holders.items() if _field(holder, "extra_headers")]
    url, key_name = _field(fields, "base_url"), _field(fields, "api_key_env")
    return Destination(
        _origin(url),
        str(key_name) if key_name else None,
        [".".join((*at, "extra_headers")) for at in headers],
    )


def fallbacks(
    before: Mapping[str, Any], after: Mapping[str, Any], sections: Sequence[Section], path: Path
) -> Iterator[str]:
    """A note for each route that a change sends to its default endpoint, unless that is unsafe."""
    for name in (s.name for s in sections if issubclass(s.model, RouteSettings)):
        if _url_field(after, name, sections) or not (lost := _url_field(before, name, sections)):
            continue
        old, new = destination(before, (name,)), destination(after, (name,))
        default, is_bound = _without_the_file(path.parent, name, new.key_name, old.origin)
        if default and default == old.origin:
            continue
        where = default or "its default endpoint"
        unbound = [f"{name}.api_key_env"] if new.key_name and not is_bound else []
        if staying := [*unbound, *new.header_fields]:
            raise SettingsError(
                f"{path} was not changed. Without its base_url, route {name!r} would go to "
                f"{where}, and {' and '.join(staying)} with it. Give it a base_url, or remove them "
                f"in one step: `llmbay config unset {name}.{lost} {' '.join(staying)}`."
            )
        yield f"Route {name!r} now goes to {where}."


def _without_the_file(
    home: Path, route: str, key_name: str | None, origin: str | None
) -> tuple[str | None, bool]:
    """The route's default origin, and whether the key is given to `origin` but not to just any."""

    class Askers:
        @hookimpl
        def llmbay_routes(self) -> Iterator[Route]:
            for name, url in (("asker.there", origin), ("asker.anywhere", None)):
                yield Route(name, RouteSettings.model_construct(base_url=url, api_key_env=key_name))

        @hookimpl
        def llmbay_stream(self) -> None:
            """They only ask for keys."""

    def gets_the_key(asker: str) -> bool:
        with contextlib.suppress(LLMError):
            return bool(kernel.run(kernel.host.key(routes[asker])))
        return False

    with Kernel(plugins=[Askers], home=home, disable=["settings_file"]) as kernel:
        routes = kernel.host.generation.routes
        default = routes[route].origin if route in routes else None
        return default, gets_the_key("asker.there") and not gets_the_key("asker.anywhere")


def _url_field(data: Mapping[str, Any], section: str, sections: Sequence[Section]) -> str | None:
    """`base_url` as it is spelt, or misspelt: removing that slip would let the rest go live."""
    for name, value in _mapping(_field(data, section)).items():
        if field_key(name) == field_key("base_url") or (
            name and _origin(value) and find((section, name), data, sections).unknown
        ):
            return name
    return None


def _origin(url: object) -> str | None:
    with contextlib.suppress(ValueError):
        return Route("any", RouteSettings(base_url=str(url))).origin
    return None


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _field(fields: Any, name: str) -> Any:
    wanted = field_key(name)
    return next((v for spelt, v in _mapping(fields).items() if field_key(spelt) == wanted), None)
