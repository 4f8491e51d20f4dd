"""Send requests over the connections of one event loop.

No redirect is followed and no cookie is kept. The proxy and the TLS context go with each request,
so a change of either leaves the streams in flight alone, and their connections expire when idle.
"""

import ssl
import time
from collections.abc import AsyncIterator
from functools import lru_cache

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from llmbay import Endpoint

from ._connections import Connector, HungUp, raise_tls_alert
from ._network_failures import network_failure
from ._outgoing import Outgoing
from ._pieces import PIECE, in_slices
from ._proxies import Proxy, proxy_from_environment
from ._settings import DIRECT, HttpRouteSettings
from ._tls import tls_context

TRANSPORT_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)
_ROUND_TRIP = 0.5  # seconds; a server that hangs up later may have begun to work, and to bill


class Pool:
    def __init__(self) -> None:
        self._connector = Connector()
        self._responses: set[aiohttp.ClientResponse] = set()
        # Reading the whole environment for every call would be a large part of its cost.
        self._usual_proxy = lru_cache(maxsize=1024)(proxy_from_environment)

    def proxy_for(self, settings: HttpRouteSettings, origin: str) -> Proxy | None:
        if settings.proxy is None:
            return self._usual_proxy(origin)
        address = settings.proxy.get_secret_value()
        return None if address == DIRECT else Proxy.at(address)

    async def send(
        self,
        endpoint: Endpoint,
        settings: HttpRouteSettings,
        request: Outgoing,
        proxy: Proxy | None,
    ) -> aiohttp.ClientResponse:
        """Return once the head of the response is here. A resend is noted on the endpoint."""
        secure = request.url.scheme == "https" or (proxy and proxy.url.startswith("https:"))
        tls = tls_context(settings.tls, endpoint.host) if secure else None
        began = time.monotonic()
        try:
            return await self._send_once(request, proxy, tls, settings.timeouts.connect)
        except HungUp as error:
            if tls and not (proxy or error.reused or error.heard or error.had_alert):
                await raise_tls_alert(request.url.host, request.url.port, tls)
            # Some servers, such as llama.cpp, close a connection that they promised to keep.
            if not error.reused or error.heard or time.monotonic() - began > _ROUND_TRIP:
                raise
            failed = network_failure(error, endpoint.route.origin, proxy)
            endpoint.note_resend(failed)
            self._connector.drop_idle(error.destination)  # the others may be just as stale
        return await self._send_once(request, proxy, tls, settings.timeouts.connect)

    async def _send_once(
        self, request: Outgoing, proxy: Proxy | None, tls: ssl.SSLContext | None, timeout: float
    ) -> aiohttp.ClientResponse:
        headers, proxy_headers = request.headers, None
        if proxy and proxy.login:
            login = {"proxy-authorization": f"Basic {proxy.login.reveal()}"}
            if request.url.scheme == "https":
                proxy_headers = login  # for CONNECT; inside the tunnel it would reach the server
            else:
                headers = headers | login
        body: bytes | AsyncIterator[bytes] | None
        if (size := sum(map(len, request.pieces))) > PIECE:
            headers, body = headers | {"content-length": str(size)}, in_slices(request.pieces)
        else:
            body = request.body or None
        asked = aiohttp.ClientRequest(
            request.method,
            request.url,
            headers=headers,
            data=body,
            ssl=tls or True,
            proxy=URL(proxy.url) if proxy else None,
            proxy_headers=proxy_headers,
        )
        response = await self._connector.send(asked, timeout)
        self._responses.add(response)
        return response

    def release(self, response: aiohttp.ClientResponse) -> None:
        self._responses.discard(response)
        response.release()

    async def aclose(self) -> None:
        for response in list(self._responses):  # or their readers would never be woken
            response.release()
        await self._connector.close()
