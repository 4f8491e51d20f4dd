"""The settings of a route that is reached over HTTP."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TypeVar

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


S = TypeVar("S", bound=HttpRouteSettings)


def own_route(section: S, prefix: str, public_url: str) -> S:
    """A section's own route, with `PREFIX_BASE_URL` and `PREFIX_API_KEY` as its defaults."""
    defaults = {"api_key_env": f"{prefix}_API_KEY", "base_url": public_url}
    if section.base_url is None and (url := os.environ.get(f"{prefix}_BASE_URL", "").strip()):
        try:
            defaults["base_url"] = RouteSettings(base_url=url).base_url or url
        except pydantic.ValidationError:
            raise ValueError(
                f"the variable {prefix}_BASE_URL must be an http(s) URL with no key in it"
            ) from None
    unset = defaults.keys() - section.model_fields_set
    return section.model_copy(update={name: defaults[name] for name in unset})


def with_urls(own: Route, further: Iterable[Route]) -> list[Route]:
    """All of a section's routes. The further ones inherit nothing, so each must say where it is."""
    routes = [own, *further]
    for route in routes:
        if route.base_url is None:
            path = () if route is own else ("routes", route.name)
            raise FieldError(path, "this route needs its own base_url")
    return routes
