"""Decide whether a request may reach the page.

The admin key travels in a header and never in a cookie, so another site's request cannot carry it.
The checks of `Host` and `Origin` keep such a site from even trying keys in a visitor's browser.
"""

import contextlib
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from llmbay import Host, LLMError

from .._refusal import Refusal
from .._settings import ADMIN_KEY_NAME, KEY_NAME, ServeSettings


async def admit_visitor(host: Host, headers: Headers) -> str:
    """Raise unless the page is on, and is asked for by a name of its own. Return the admin key."""
    key = await _key(host, ADMIN_KEY_NAME)
    if key is None:
        advice = f"Set {ADMIN_KEY_NAME}, or start with `llmbay serve --admin`."
        raise Refusal(404, f"The Models page is off. {advice}")
    name = _host_name(f"//{headers.get('host', '')}")
    if not (name == "localhost" or _is_address(name) or name in _listed_names(host)):
        advice = "Use the gateway's IP address, or list the name under serve.admin_hosts."
        raise Refusal(403, f"The Models page does not answer to this host name. {advice}")
    return key


async def admit_admin(host: Host, headers: Headers) -> None:
    key = await admit_visitor(host, headers)
    if _is_from_another_site(host, headers):
        raise Refusal(403, "The Models page takes no request from another site.")
    scheme, _, shown = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(shown.strip().encode(), key.encode()):
        raise Refusal(401, "That is not the admin key. A client's key does not open this page.")
    for name in client_key_names(host):
        if await _key(host, name) == key:
            raise Refusal(401, f"{ADMIN_KEY_NAME} is also a client's key. Give it its own value.")


def client_key_names(host: Host) -> list[str]:
    return [KEY_NAME, *(client.api_key_env for client in _settings(host).clients.values())]


def _is_from_another_site(host: Host, headers: Headers) -> bool:
    if headers.get("sec-fetch-site", "same-origin") != "same-origin":
        return True
    origin = headers.get("origin")
    if origin is None or origin.partition("://")[2] == headers["host"]:
        return False
    # A reverse proxy may have put its own word in Host.
    return _host_name(origin) not in _listed_names(host)


def _is_address(name: str) -> bool:
    """Another site can point a name of its own at this machine, but cannot own its address."""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _host_name(url: str) -> str:
    with contextlib.suppress(ValueError):
        return urlsplit(url).hostname or ""
    return ""


def _listed_names(host: Host) -> list[str]:
    return [name.lower() for name in _settings(host).admin_hosts]


def _settings(host: Host) -> ServeSettings:
    return host.generation.section("serve") or ServeSettings()


async def _key(host: Host, name: str) -> str | None:
    try:
        key = await host.secret(name)
    except LLMError:  # A key that cannot be read opens nothing, here or at the gateway.
        return None
    return key.reveal() if key else None
