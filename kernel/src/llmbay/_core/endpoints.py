"""An endpoint as people write it: a URL and the name of a key, alone or in a route's list."""

import re
from urllib.parse import urlsplit

from pydantic import PositiveFloat, field_validator

from .settings import FieldError, Settings


def plain_http_url(url: str | None) -> str:
    # Left empty it is refused: the default might be a public endpoint, and the key a gateway's.
    parts = urlsplit((url or "").strip())
    if parts.username is not None or re.search("(?i)key|token|secret", parts.query):
        raise ValueError("a key does not belong in the URL; name it in api_key_env")
    try:
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", parts.geturl()):
        raise ValueError("expected a URL such as https://llm.example.com/v1")
    return parts._replace(path=parts.path.rstrip("/"), fragment="").geturl()


def origin_of(url: str) -> str:
    """Scheme, host and port, as keys are bound to them: `https://llm.example.com`."""
    parts = urlsplit(url.lower())
    default_port = {"http": ":80", "https": ":443"}.get(parts.scheme, "")
    return f"{parts.scheme}://{parts.netloc.removesuffix(default_port)}"


def a_name_and_not_a_key(name: str | None) -> str | None:
    if name is not None and (
        not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or re.search(r"[^\W_]{24}", name)
    ):
        raise ValueError(
            "expected the name of a key, such as GATEWAY_KEY, and never the key itself; "
            "store that with `llmbay keys set NAME` or in an environment variable"
        )
    return name


class EndpointSettings(Settings):
    """One item of `endpoints`. What it leaves out is what is written on its route."""

    base_url: str | None = None
    """By default, the route's URL."""
    api_key_env: str | None = None
    """By default, the key name or `auth` that is written on the route, else no key."""
    weight: PositiveFloat = 1
    """Its share of the calls, beside the weights of the others."""

    _check_url = field_validator("base_url")(plain_http_url)
    _check_name = field_validator("api_key_env")(a_name_and_not_a_key)


Endpoints = tuple[EndpointSettings, ...]


def some_endpoints(endpoints: Endpoints | None) -> Endpoints:
    if not endpoints:  # For the same reason as an empty base_url.
        raise ValueError("list at least one endpoint, as in `- base_url: https://a.example/v1`")
    return endpoints


def completed(endpoints: Endpoints, route_url: str | None, route_key: str | None) -> Endpoints:
    """The list with its route's key name filled in. Raises if it could be read in two ways."""
    have_urls = any(each.base_url for each in endpoints)
    if have_urls and route_url:
        raise FieldError(("base_url",), "the endpoints have their own URLs; list this one there")
    by_pair: dict[tuple[str | None, str | None], EndpointSettings] = {}
    for position, each in enumerate(endpoints):
        if "api_key_env" not in each.model_fields_set:
            each = each.model_copy(update={"api_key_env": route_key})
        place, pair = ("endpoints", position), (each.base_url, each.api_key_env)
        if not each.base_url and (have_urls or not each.api_key_env):
            raise FieldError(place, "give every endpoint a base_url, or each just an api_key_env")
        if pair in by_pair:
            raise FieldError(place, "this endpoint is listed twice; for more calls, give a weight")
        by_pair[pair] = each
    return tuple(by_pair.values())
