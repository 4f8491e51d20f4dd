"""The settings of a route that is reached over HTTP."""

import dataclasses
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any, Self

import pydantic
from pydantic import Field, SecretStr, field_validator, model_validator

from llmbay import ANSWER_NEUTRAL, FieldError, Route, RouteSettings, Settings

from ._proxies import Proxy

DIRECT = "direct"
HeaderNames = Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+(, ?[A-Za-z0-9-]+)*$")]
_ENDPOINT = re.compile(r"(?<!/)/(chat/completions|responses|embeddings|(?<=/v1/)messages)$")


class Timeouts(Settings):
    """Seconds. Time that the caller spends between deltas does not count."""

    connect: float = Field(default=10, gt=0)
    """To open a connection."""
    idle: float = Field(default=300, gt=0)
    """Without a single byte. Keep-alives reset it."""
    no_progress: float = Field(default=900, gt=0)
    """Without any of the answer. Keep-alives do not reset it."""


class Tls(Settings):
    """Files of certificates. A relative path starts at llmbay's home folder."""

    ca_file: str | None = None
    """The authorities to trust on this route, in place of the system's."""
    cert_file: str | None = None
    """The certificate to show to a server that asks for one."""
    key_file: str | None = None
    """Its private key, unless `cert_file` holds that too."""

    @field_validator("ca_file", "cert_file", "key_file", mode="before")
    @classmethod
    def _a_path(cls, path: Any) -> Any:
        path = os.fspath(path) if isinstance(path, os.PathLike) else path
        # Errors name these paths, so a private key that was pasted here must go no further.
        if isinstance(path, str) and not (path and path.isprintable() and "-----" not in path):
            raise ValueError("expected the path of a file, and not its contents")
        return path

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.key_file and not self.cert_file:
            raise FieldError(("key_file",), "a key needs its certificate; add cert_file")
        return self


class HttpRouteSettings(RouteSettings):
    """The fields of every route that is reached over HTTP."""

    auth_header: HeaderNames = "Authorization"
    """`Authorization` carries `Bearer KEY`; any other header carries the bare key."""
    timeouts: Annotated[Timeouts, ANSWER_NEUTRAL] = Field(default_factory=Timeouts.model_construct)
    """How long each attempt may wait."""
    overflow_phrases: Annotated[tuple[str, ...], ANSWER_NEUTRAL] = ()
    """More wordings by which this server says that a prompt is too long."""
    tls: Annotated[Tls, ANSWER_NEUTRAL] = Field(default_factory=Tls.model_construct)
    """Private authorities, and a client certificate."""
    proxy: Annotated[SecretStr | None, ANSWER_NEUTRAL] = None
    """The URL of an HTTP proxy, or `direct` for none. Unset, the environment decides."""
    region: str | None = Field(default=None, pattern=r"^[a-z][a-z0-9-]{1,39}$")
    """The region of a cloud, for its preset and for `auth: aws`."""
    project: str | None = Field(default=None, pattern=r"^[a-z0-9][a-z0-9.:-]{0,99}$")
    """The Google Cloud project, for a `vertex` preset."""

    @field_validator("proxy")
    @classmethod
    def _a_proxy(cls, given: SecretStr | None) -> SecretStr | None:
        if given is None:
            return None
        address = given.get_secret_value().strip()
        if address != DIRECT:
            try:
                Proxy.at(address)
            except ValueError as error:
                raise ValueError(f"{error}; or the word {DIRECT}") from None
        return SecretStr(address)

    def without_credentials(self) -> Self:
        """The proxy stays, because it is the way out of this network for any URL."""
        return super().without_credentials().model_copy(update={"tls": Tls.model_construct()})


@lru_cache(maxsize=1024)
def split_endpoint(base_url: str) -> tuple[str, str | None]:
    """A base URL without its query, and apart from the endpoint that was pasted with it, if any."""
    base = base_url.partition("?")[0]
    pasted = _ENDPOINT.search(base)
    return (base[: pasted.start()], pasted[1]) if pasted else (base, None)


def own_route(route: Route, prefix: str, public_url: str) -> Route:
    """A section's own route, with the variables that begin with `prefix` as its defaults."""
    environment = {
        name: os.environ.get(name) for name in (f"{prefix}_BASE_URL", f"{prefix}_API_BASE")
    }
    variable = next((name for name, url in environment.items() if url and url.strip()), None)
    try:
        url = RouteSettings(base_url=environment[variable]).base_url if variable else public_url
    except pydantic.ValidationError:
        if not route.base_url:
            raise ValueError(
                f"the variable {variable} must be an http(s) URL with no key in it"
            ) from None
        url = None
    names_a_cloud = any(getattr(route.settings, name, None) for name in ("region", "project"))
    if names_a_cloud and not route.base_url:  # Its prompts and its key are not for the vendor.
        raise ValueError("a region or project needs its cloud's `preset`, or a base_url")
    defaults = {"base_url": url, "api_key_env": f"{prefix}_API_KEY"}
    unset = defaults.keys() - route.settings.model_fields_set
    settings = route.settings.model_copy(update={name: defaults[name] for name in unset})
    followed = {} if route.base_url else environment
    return dataclasses.replace(route, settings=settings, environment=followed, default_url=url)


def with_urls(own: Route, further: Iterable[Route]) -> list[Route]:
    """All of a section's routes. The further ones inherit nothing, so each must say where it is."""
    routes = [own, *further]
    for route in routes:
        if route.base_url is None:
            path = () if route is own else ("routes", route.name)
            raise FieldError(path, "this route needs its own base_url")
    return routes
