"""Connections, for one event loop. This is the only module that imports the HTTP stack.

The transport is called without a client, so no redirect is followed and no cookie is kept.
It is httpx on aiohttp, which takes a fraction of the CPU of httpx's own transport.
"""

from __future__ import annotations

import os
import ssl
import time
import urllib.request
import weakref
from collections.abc import AsyncIterator, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from llmbay import LLMError

TRANSPORT_ERRORS = (httpx.TransportError, httpx.InvalidURL, aiohttp.ClientError, OSError)
# Queueing is for the limits plugin; a hidden queue here would pass for a slow server.
_LIMITS = httpx.Limits(max_connections=None, keepalive_expiry=15)
_ROUND_TRIP = 0.5  # seconds; a server that hangs up later may have begun to work, and to bill
_SLICE = 2**20  # bytes
_parsed_url = lru_cache(maxsize=1024)(httpx.URL)


class Response(NamedTuple):
    """All that is needed of httpx's response, which would keep its request and body alive."""

    status: int
    headers: dict[str, str]
    body: httpx.AsyncByteStream


class Pool:
    def __init__(self) -> None:
        self._by_origin: dict[tuple[str, bytes], AiohttpTransport] = {}
        self._kept_alive: set[tuple[str, bytes]] = set()
        self._bodies: weakref.WeakSet[httpx.AsyncByteStream] = weakref.WeakSet()

    async def send(
        self, url: str, headers: Mapping[str, str], body: bytes | None, connect_timeout: float
    ) -> Response:
        target = _parsed_url(url)
        origin = target.scheme, target.netloc
        if origin not in self._by_origin:
            self._by_origin[origin] = _transport(target)
        request = _request(target, headers, body)
        request.extensions["timeout"] = {"connect": connect_timeout}
        may_be_stale, began = origin in self._kept_alive, time.monotonic()
        try:
            response = await self._by_origin[origin].handle_async_request(request)
        except TRANSPORT_ERRORS as error:
            # Some servers, such as llama.cpp, close a connection that they promised to keep.
            self._kept_alive.discard(origin)
            at_once = time.monotonic() - began < _ROUND_TRIP
            if may_be_stale and at_once and _was_hung_up_on(error.__cause__ or error):
                return await self.send(url, headers, body, connect_timeout)
            raise
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self._bodies.add(response.stream)
        fields = {k.lower().decode("latin-1"): v.decode("latin-1") for k, v in response.headers.raw}
        closes = fields.get("connection", "").lower() == "close"
        (self._kept_alive.discard if closes else self._kept_alive.add)(origin)
        return Response(response.status_code, fields, response.stream)

    async def aclose(self) -> None:
        for body in list(self._bodies):  # or their readers would never be woken
            await body.aclose()
        for transport in self._by_origin.values():
            await transport.aclose()


def _was_hung_up_on(error: BaseException) -> bool:
    hang_ups = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError)
    return isinstance(error, hang_ups) and not isinstance(error, aiohttp.ClientConnectorError)


def _request(url: httpx.URL, headers: Mapping[str, str], body: bytes | None) -> httpx.Request:
    if body and len(body) > _SLICE:
        headers = {**headers, "content-length": str(len(body))}
        return httpx.Request("POST", url, headers=headers, content=_in_slices(body))
    # Given `content`, httpx would work out the host and the length, which aiohttp does anyway.
    method, stream = "GET" if body is None else "POST", httpx.ByteStream(body or b"")
    request = httpx.Request(method, url, headers=headers, stream=stream)
    request.read()
    return request


async def _in_slices(body: bytes) -> AsyncIterator[bytes]:
    """Written in one piece, a large body would be copied whole by each layer on its way out."""
    for start in range(0, len(body), _SLICE):
        yield body[start : start + _SLICE]


def _transport(url: httpx.URL) -> AiohttpTransport:
    proxy = _proxy_for(url)
    if url.scheme == "https" or proxy:
        tls = _trusting(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    else:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # never used, and loading roots is slow
    return AiohttpTransport(verify=tls, limits=_LIMITS, proxy=proxy)


@cache
def _trusting(cert_file: str | None, cert_dir: str | None) -> ssl.SSLContext:
    """httpx reads the two variables itself; here they only tell contexts apart."""
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise LLMError(
            f"The certificates in {cert_file or cert_dir} cannot be read: {error}. "
            "Correct SSL_CERT_FILE or SSL_CERT_DIR.",
            code="connection",
            retryable=False,
        ) from None


def _proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or any(map(urllib.request.proxy_bypass, (url.netloc.decode(), url.host))):
        return None
    address = address if "://" in address else f"http://{address}"
    if not address.startswith(("http://", "https://")):
        raise LLMError(
            f"The proxy for {url.scheme} is not an HTTP proxy, and no other kind works. "
            f"Set {url.scheme.upper()}_PROXY to one, or add {url.host} to NO_PROXY.",
            code="connection",
            retryable=False,
        )
    return httpx.Proxy(address)


def transport_failure(error: Exception, origin: str | None, answering: bool) -> LLMError:
    if answering:
        return LLMError(f"The connection to {origin} broke before the answer ended.", "truncated")
    if isinstance(error, httpx.TimeoutException):
        return LLMError(f"Connecting to {origin} took longer than timeouts.connect.", "timeout")
    cause = error.__cause__ or error
    if isinstance(cause, aiohttp.ClientConnectorCertificateError):
        return LLMError(
            f"The certificate of {origin} is not trusted: {cause.certificate_error}. "
            "For a private authority, set SSL_CERT_FILE to its certificate.",
            code="connection",
            retryable=False,
        )
    reason = " ".join((str(error) or type(error).__name__).split())[:300]
    return LLMError(f"Could not reach {origin}: {reason}. Check base_url.", code="connection")
