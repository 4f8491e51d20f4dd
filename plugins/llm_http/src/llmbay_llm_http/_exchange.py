"""One request and its response. Nothing is retried here, and no configuration is held."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from llmbay import Endpoint, LLMError

from ._decoder import NOT_THE_PROTOCOL
from ._failures import VendorError, classify, excerpt, request_id
from ._settings import HttpRouteSettings
from ._watchdog import Watchdog

if TYPE_CHECKING:
    from ._pool import Response

MAX_ERROR_BODY = 2**20  # bytes
_DRAIN = 0.1  # seconds to wait for the body's end, so that the connection can be used again
_ERROR_BODY_WAIT = 2  # seconds


class Exchange:
    """Sends, and turns every way in which that or the reading can fail into `LLMError`."""

    def __init__(self, endpoint: Endpoint) -> None:
        from . import _pool  # late, because the HTTP stack is most of the time to start

        settings = endpoint.route.settings
        assert isinstance(settings, HttpRouteSettings), "an HTTP route needs HttpRouteSettings"
        self._http, self._endpoint, self._settings = _pool, endpoint, settings
        self._response: Response | None = None
        self.headers: dict[str, str] = {}
        self.watchdog = Watchdog(settings.timeouts, endpoint.route.origin)

    async def open(
        self, path: str, headers: Mapping[str, str], body: bytes | None
    ) -> AsyncIterator[bytes]:
        endpoint, settings = self._endpoint, self._settings
        sent = {"user-agent": "llmbay", "accept-encoding": "identity"}
        if body is not None:
            sent["content-type"] = "application/json"
        sent |= {name.lower(): value for name, value in headers.items()}
        if endpoint.key:
            name, key = settings.auth_header.lower(), endpoint.key.reveal()
            sent[name] = f"Bearer {key}" if name == "authorization" else key
        base, _, query = str(settings.base_url).partition("?")
        url = base + path + (f"{'&' if '?' in path else '?'}{query}" if query else "")
        pool = await endpoint.host.per_loop(self._http.Pool)
        response = self._response = await pool.send(url, sent, body, settings.timeouts.connect)
        self.headers = response.headers
        self._chunks: Any = aiter(response.body)
        self.watchdog.wait(progressed=False)
        if response.status >= 300:
            error_body = b""
            with contextlib.suppress(*self._http.TRANSPORT_ERRORS):  # the status says enough
                async with asyncio.timeout(_ERROR_BODY_WAIT):
                    error_body = await self.read(MAX_ERROR_BODY)
            raise classify(endpoint, response.status, self.headers, error_body)
        if (encoding := self.headers.get("content-encoding", "identity")) != "identity":
            raise LLMError(
                f"{endpoint.route.origin} compressed its answer ({excerpt(encoding)}) although it "
                "was asked not to. Switch off compression for this path in its proxy.",
                code="bad_response",
            )
        chunks: AsyncIterator[bytes] = self._chunks
        return chunks

    async def read(self, most: int) -> bytes:
        body = bytearray()
        async for chunk in self._chunks:
            body += chunk
            self.watchdog.wait(progressed=False)
            if len(body) > most:
                status = self._response.status if self._response else None
                message = f"The body of an HTTP {status} is over {most:,} bytes. Check base_url."
                raise LLMError(message, code="too_large", status=status)
        return bytes(body)

    async def close(self, drain: bool) -> None:
        if self._response is not None:
            try:
                if drain:
                    with contextlib.suppress(*self._http.TRANSPORT_ERRORS):
                        async with asyncio.timeout(_DRAIN):
                            await anext(self._chunks, None)
            finally:
                await self._chunks.aclose()
                await self._response.body.aclose()

    @contextlib.contextmanager
    def guarded(self) -> Iterator[Watchdog]:
        try:
            with self.watchdog:
                yield self.watchdog
            return
        except LLMError as error:
            failure = error
        except VendorError as error:
            failure = classify(self._endpoint, 200, self.headers, error.args[0])
        except RecursionError:
            failure = LLMError("The server sent JSON that is nested too deeply.", code="too_large")
        except self._http.TRANSPORT_ERRORS as error:
            answering = self._response is not None
            failure = self._http.transport_failure(error, self._endpoint.route.origin, answering)
        except NOT_THE_PROTOCOL as error:
            failure = self.not_the_protocol(f"{type(error).__name__}: {error}")
        failure.request_id = request_id(self.headers)
        raise failure from None  # the transport's own error holds the request's headers

    def not_the_protocol(self, evidence: str) -> LLMError:
        route, key = self._endpoint.route, self._endpoint.key
        return LLMError(
            f"Route {route.name!r} did not answer in its protocol "
            f"({excerpt(key.redact(evidence) if key else evidence)}). Check that its base_url, "
            f"{route.base_url}, is the root of the API; that often ends in /v1.",
            code="bad_response",
        )
