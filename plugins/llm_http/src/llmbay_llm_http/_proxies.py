"""Read a proxy's address, and choose a proxy from the environment.

The name and password are split off at once, so that no URL in an error or a log can hold them.
"""

import base64
import contextlib
import ipaddress
import re
from fnmatch import fnmatchcase
from typing import NamedTuple, Self
from urllib.parse import unquote, unquote_to_bytes, urlsplit
lazy import urllib.request

from llmbay import LLMError, Secret

_EXPECTED = (
    "expected an HTTP proxy such as http://proxy.example.com:3128, with any / ? # [ or ] in its "
    "password percent-encoded"
)


class Proxy(NamedTuple):
    url: str
    login: Secret | None = None
    """The name and password, as Basic authentication encodes them."""
    password: Secret | None = None

    @classmethod
    def at(cls, address: str) -> Self:
        try:
            parts = urlsplit(address)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:  # its message may quote the password
            raise ValueError(_EXPECTED) from None
        _, _, place = parts.netloc.rpartition("@")
        if not valid or "@" in parts.path + parts.query + parts.fragment or " " in place:
            raise ValueError(_EXPECTED)
        url = f"{parts.scheme}://{place}"
        if parts.username is None:
            return cls(url)
        password = parts.password or ""
        login = base64.b64encode(unquote_to_bytes(f"{parts.username}:{password}"))
        return cls(url, Secret(login.decode()), Secret(unquote(password)))


def proxy_from_environment(origin: str) -> Proxy | None:
    target, proxies = urlsplit(origin), urllib.request.getproxies()
    kind = target.scheme if target.scheme in proxies else "all"
    host, port = target.hostname or "", target.port or (443 if target.scheme == "https" else 80)
    if not (address := proxies.get(kind, "").strip()):
        return None
    exempt = re.findall(r"""[^\s,;|"'“”‘’]+""", proxies.get("no", "").lower())
    if any(_covers(entry, target.scheme, host, port) for entry in exempt):
        return None
    if not exempt and urllib.request.proxy_bypass(host):  # macOS and Windows have their own lists
        return None
    try:
        return Proxy.at(address if "://" in address else f"http://{address}")
    except ValueError as error:
        raise LLMError(
            f"{kind.upper()}_PROXY cannot be used: {error}. Correct it, add {host} to NO_PROXY, "
            "or set `proxy` on the route.",
            code="connection",
            retryable=False,
        ) from None


def _covers(entry: str, scheme: str, host: str, port: int) -> bool:
    """Whether one entry of NO_PROXY names this host. No name is looked up to find out."""
    entry = entry.removeprefix(f"{scheme}://").rstrip("/")
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):0*(\d+)", entry):
        if with_port[2] != str(port):
            return False
        entry = with_port[1]
    if entry == "*":
        return True
    entry = re.sub(r"[][]", "", entry)
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        if re.fullmatch(r"\d+\.[\d.*]*", entry):  # 10.* is for addresses, and not 10.example.com
            return False
        return fnmatchcase(f".{host.rstrip('.')}", f"*.{entry.lstrip('*').strip('.')}")
    with contextlib.suppress(ValueError):
        return address in ipaddress.ip_network(entry, strict=False)
    return fnmatchcase(host, entry)
