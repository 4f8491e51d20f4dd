"""The settings of a route that is reached over HTTP."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable

import pydantic
from pydantic import Field

from llmbay import FieldError, Route, RouteSettings, Settings


class Timeouts(Settings):
    """Seconds. Time that the caller spends between deltas does not count."""

    connect: float = Field(default=10, gt=0)
    idle: float = Field(default=300, gt=0)
    """Without a single byte. Keep-alives reset it."""
    no_progress: float = Field(default=900, gt=0)
    """Without any of the answer. Keep-alives do not reset it."""


class HttpRouteSettings(RouteSettings):
    auth_header: str = Field(default="Authorization", pattern=r"^[A-Za-z0-9-]+$")
    """`Authorization` carries `Bearer KEY`; any other header carries the bare key."""
    timeouts: Timeouts = Field(default_factory=Timeouts.model_construct)
    overflow_phrases: tuple[str, ...] = ()
    """More wordings by which this server says that a prompt is too long."""


def own_route(route: Route, prefix: str, public_url: str) -> Route:
    """A section's own route, with `PREFIX_BASE_URL` and `PREFIX_API_KEY` as its defaults."""
    defaults, variable = {"api_key_env": f"{prefix}_API_KEY"}, f"{prefix}_BASE_URL"
    environment = {} if route.base_url else {variable: os.environ.get(variable)}
    url = (environment.get(variable) or "").strip()
    try:
        defaults["base_url"] = (RouteSettings(base_url=url).base_url if url else None) or public_url
    except pydantic.ValidationError:
        raise ValueError(
            f"the variable {variable} must be an http(s) URL with no key in it"
        ) from None
    unset = defaults.keys() - route.settings.model_fields_set
    settings = route.settings.model_copy(update={name: defaults[name] for name in unset})
    return dataclasses.replace(route, settings=settings, environment=environment)


def with_urls(own: Route, further: Iterable[Route]) -> list[Route]:
    """All of a section's routes. The further ones inherit nothing, so each must say where it is."""
    routes = [own, *further]
    for route in routes:
        if route.base_url is None:
            path = () if route is own else ("routes", route.name)
            raise FieldError(path, "this route needs its own base_url")
    return routes
