"""One request and its response. No configuration is held here.

Importing this module loads the HTTP stack, which is most of the time to start, so its users wait
until they have something to send.
"""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from aiohttp import ClientResponse

from llmbay import Endpoint, LLMError, Secret

from ._decoder import NOT_THE_PROTOCOL
from ._failures import VendorError, classify, excerpt, request_id
from ._network_failures import network_failure, proxy_refusal
from ._outgoing import outgoing, signatures, signed
from ._pieces import Body, gathered
from ._pool import TRANSPORT_ERRORS, Pool
from ._proxies import Proxy
from ._settings import HttpRouteSettings
from ._watchdog import Watchdog
lazy from ._wire_log import WireLog

MAX_ERROR_BODY = 2**20  # bytes
_CHUNK = 2**14  # bytes
_DRAIN = 0.1  # seconds to wait for the body's end, so that the connection can be used again
_ERROR_BODY_WAIT = 2  # seconds


class Exchange:
    """Within `with`, every way in which sending or reading can fail becomes an `LLMError`."""

    next_chunk: Callable[[], Awaitable[bytes]]
    """It is there once `open` has returned, and gives no bytes at the body's end."""

    def __init__(self, endpoint: Endpoint) -> None:
        settings = endpoint.route.settings
        assert isinstance(settings, HttpRouteSettings), "an HTTP route needs HttpRouteSettings"
        self._endpoint, self._settings = endpoint, settings
        self._response: ClientResponse | None = None
        self._proxy: Proxy | None = None
        self._secrets: list[Secret] = []  # besides the key, which the kernel hides
        self._wire_log: WireLog | None = None
        self.headers: Mapping[str, str] = {}
        self.watchdog = Watchdog(settings.timeouts, endpoint.route.origin)

    async def open(self, path: str, headers: Mapping[str, str], body: Body | None) -> None:
        endpoint, settings = self._endpoint, self._settings
        pieces = [] if body is None else [body] if isinstance(body, bytes) else await gathered(body)
        pool = self._pool = await endpoint.host.per_loop(Pool)
        proxy = self._proxy = pool.proxy_for(settings, str(endpoint.route.origin))
        if proxy and proxy.login and proxy.password:
            self._secrets += [proxy.login, proxy.password]
        request = outgoing(settings, endpoint.key, path, headers, pieces)
        if endpoint.key and endpoint.key.auth is not None:
            unsigned, request = request, await signed(request, endpoint.key.auth)
            self._secrets += signatures(unsigned, request)
        if file := os.environ.get("LLMBAY_WIRE_LOG"):
            secrets = [*self._secrets, *filter(None, [endpoint.key])]
            self._wire_log = WireLog(endpoint.host, file, secrets)
            await self._wire_log.request(request)
        response = self._response = await pool.send(endpoint, settings, request, proxy)
        self.headers, self.next_chunk = response.headers, partial(response.content.read, _CHUNK)
        if self._wire_log:
            self.next_chunk = partial(self._wire_log.copy, self.next_chunk)
        if "event-stream" in self.headers.get("content-type", ""):
            self.watchdog.awaits_body = False
        self.watchdog.wait(progressed=False)
        if proxy and response.status == 407:
            raise proxy_refusal(response.status, endpoint.route.origin, proxy)
        if response.status >= 300:
            error_body = b""
            with contextlib.suppress(*TRANSPORT_ERRORS):  # the status says enough
                async with asyncio.timeout(_ERROR_BODY_WAIT):
                    error_body = await self.read(MAX_ERROR_BODY)
            # Secrets go first, because an excerpt could cut one in half.
            error_body = self._redact(error_body.decode(errors="replace")).encode()
            raise classify(endpoint, response.status, self.headers, error_body)
        if (encoding := self.headers.get("content-encoding", "identity")) != "identity":
            raise LLMError(
                f"{endpoint.route.origin} compressed its answer ({excerpt(encoding)}) although it "
                "was asked not to. Switch off compression for this path in its proxy.",
                code="bad_response",
            )

    async def read(self, most: int) -> bytes:
        chunks, size = [], 0
        while chunk := await self.next_chunk():
            chunks.append(chunk)
            size += len(chunk)
            self.watchdog.wait(progressed=False)
            if size > most:
                status = self._response.status if self._response else None
                message = f"The body of an HTTP {status} is over {most:,} bytes. Check base_url."
                raise LLMError(message, code="too_large", status=status)
        return b"".join(chunks)

    async def close(self, drain: bool) -> None:
        if self._response is not None:
            try:
                if drain and not self._response.content.at_eof():
                    with contextlib.suppress(*TRANSPORT_ERRORS):
                        async with asyncio.timeout(_DRAIN):
                            await self.next_chunk()
            finally:
                self._pool.release(self._response)
                if self._response.connection:  # The request is still being written.
                    await self._response.wait_for_close()
        if self._wire_log:
            status = self._response.status if self._response else None
            await self._wire_log.response(status, self.headers)

    def __enter__(self) -> None:
        self.watchdog.start()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        error = self.watchdog.stop(error)
        if error is None:
            return
        if isinstance(error, LLMError):
            failure = error
        elif isinstance(error, VendorError):
            failure = classify(self._endpoint, 200, self.headers, error.args[0])
        elif isinstance(error, RecursionError):
            failure = LLMError("The server sent JSON that is nested too deeply.", code="too_large")
        elif isinstance(error, TRANSPORT_ERRORS):
            failure = self._transport_failure(error)
        elif isinstance(error, NOT_THE_PROTOCOL):
            failure = self.not_the_protocol(f"{type(error).__name__}: {error}")
        else:
            return
        failure.request_id = request_id(self.headers)
        failure.args = (self._redact(str(failure)),)
        failure.vendor_message = failure.vendor_message and self._redact(failure.vendor_message)
        failure.vendor_body = failure.vendor_body and self._redact(failure.vendor_body)
        raise failure from None  # the transport's own error holds the request's headers

    def _redact(self, text: str) -> str:
        for secret in self._secrets:
            text = secret.redact(text)
        return text

    def _transport_failure(self, error: Exception) -> LLMError:
        for secret in self._secrets:
            secret.scrubbed(error)  # it stays within reach, as the failure's __context__
        origin = self._endpoint.route.origin
        if self._response is None:
            return network_failure(error, origin, self._proxy)
        return LLMError(f"The connection to {origin} broke before the answer ended.", "truncated")

    def not_the_protocol(self, evidence: str) -> LLMError:
        route, key = self._endpoint.route, self._endpoint.key
        return LLMError(
            f"Route {route.name!r} did not answer in its protocol "
            f"({excerpt(key.redact(evidence) if key else evidence)}). Check that its base_url, "
            f"{route.base_url}, is the root of the API; that often ends in /v1.",
            code="bad_response",
        )
