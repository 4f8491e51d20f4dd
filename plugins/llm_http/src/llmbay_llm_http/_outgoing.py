"""A request exactly as it goes out, and its signing."""

from collections.abc import Mapping
from contextlib import aclosing
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

from yarl import URL
lazy import httpx

from llmbay import Credential, LLMError, Secret

from ._settings import HttpRouteSettings, split_endpoint


class Outgoing(NamedTuple):
    method: str
    url: URL
    headers: dict[str, str]
    """Names are in lower case."""
    pieces: list[bytes]
    """Those of its body."""

    @property
    def body(self) -> bytes:
        return b"".join(self.pieces)


def outgoing(
    settings: HttpRouteSettings,
    key: Credential | None,
    path: str,
    headers: Mapping[str, str],
    pieces: list[bytes],
) -> Outgoing:
    sent = {"user-agent": "llmbay", "accept": "*/*", "accept-encoding": "identity"}
    if pieces:
        sent["content-type"] = "application/json"
    for name, value in headers.items():
        sent[name.lower()] = value
    if key and key.auth is None:
        for name in settings.auth_header.lower().replace(" ", "").split(","):
            sent[name] = f"Bearer {key.reveal()}" if name == "authorization" else key.reveal()
    return Outgoing("POST" if pieces else "GET", _url(settings.base_url, path), sent, pieces)


@lru_cache(maxsize=1024)
def _url(base_url: str, path: str) -> URL:
    base, query = split_endpoint(base_url)[0], base_url.partition("?")[2]
    url = base + path + (f"{'&' if '?' in path else '?'}{query}" if query else "")
    # Left to itself, yarl would undo escapes such as %3A, which some servers need as written.
    rest = quote(url.split("/", 3)[3], safe="%/?:@!$&'()*+,;=[]")
    return URL(f"{URL(base).origin()}/{rest}", encoded=True)


async def signed(request: Outgoing, auth: httpx.Auth) -> Outgoing:
    """The first request of the auth's flow. The flow is never shown a response."""
    unsigned = httpx.Request(
        request.method, str(request.url), headers=request.headers, content=request.body
    )
    try:
        async with aclosing(auth.async_auth_flow(unsigned)) as flow:
            first = await anext(flow)
            body = await first.aread()
    except LLMError:
        raise
    except Exception as error:
        raise LLMError(
            f"The request to {request.url.origin()} could not be signed, so nothing was sent. "
            f"Check the source of the route's key, which raised {type(error).__name__}: {error}",
            code="missing_credential",
        ) from None
    url = URL(str(first.url), encoded=True)
    if (url.scheme, url.host, url.port) != (request.url.scheme, request.url.host, request.url.port):
        raise LLMError(
            f"Signing turned the request to {request.url.origin()} into one to {url.origin()}, so "
            "nothing was sent. The key's auth must fetch whatever it needs by itself.",
            code="missing_credential",
        )
    return Outgoing(first.method, url, dict(first.headers), [body] if body else [])


def signatures(unsigned: Outgoing, signed: Outgoing) -> list[Secret]:
    """What signing put in the headers. A server that rejects a signature often quotes them."""
    known = {*unsigned.headers.values(), signed.headers.get("host")}
    added = [value for value in signed.headers.values() if value not in known]
    return [Secret(value.rpartition(" ")[2]) for value in added]  # without a word such as Bearer
