"""One request and its response, on plain ASGI: the body's limits, keep-alives, and leaving."""

import asyncio
import re
from collections.abc import Coroutine, Mapping
from typing import Any

from starlette.types import Receive, Scope, Send

from ._errors import Failure
from ._refusal import Refusal
from ._settings import ServeSettings

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # Without it, nginx holds deltas back.
]
_FIT_FOR_A_HEADER = re.compile(r"[ -~]{1,300}")


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope, self._receive, self._send = scope, receive, send
        self.headers: dict[bytes, bytes] = {}
        for name, value in scope["headers"]:
            self.headers[name] = (
                self.headers[name] + b"," + value if name in self.headers else value
            )
        self._is_streaming = self._has_ended = self._has_left = False
        self._writing = asyncio.Lock()
        self._loop = asyncio.get_running_loop()
        self._last_write = self._loop.time()

    async def body(self, settings: ServeSettings) -> bytes:
        if self.headers.get(b"content-encoding", b"identity") != b"identity":
            raise Refusal(415, "The gateway takes no compressed body. Send plain JSON.")
        most, declared = settings.max_body_mb * 2**20, self.headers.get(b"content-length", b"")
        pieces, size = [], 0
        is_too_large = declared.isdigit() and int(declared[:20]) > most
        try:
            async with asyncio.timeout(settings.body_timeout):
                while not is_too_large:
                    message = await self._receive()
                    if message["type"] == "http.disconnect":
                        raise Refusal(400, "The body was cut off.")
                    pieces.append(message.get("body", b""))
                    size += len(pieces[-1])
                    is_too_large = size > most
                    if not (is_too_large or message.get("more_body")):
                        return b"".join(pieces)
        except TimeoutError:
            late = f"The body did not arrive within {settings.body_timeout:g} s."
            raise Refusal(408, f"{late} The limit is serve.body_timeout.") from None
        raise Refusal(413, f"The body is over {settings.max_body_mb} MB (serve.max_body_mb).")

    async def while_wanted(
        self, work: Coroutine[Any, Any, None], keep_alive: float | None = None
    ) -> None:
        """Do the work, but cancel it as soon as the client leaves."""
        worker = asyncio.current_task()
        assert worker
        watcher = asyncio.create_task(self._watch(worker, keep_alive))
        try:
            await work
        except asyncio.CancelledError:
            if not self._has_left or worker.uncancel():
                raise
        finally:
            watcher.cancel()

    async def _watch(self, worker: asyncio.Task[Any], keep_alive: float | None) -> None:
        while True:
            try:
                async with asyncio.timeout_at(keep_alive and self._last_write + keep_alive):
                    if (await self._receive())["type"] == "http.disconnect":
                        break
            except TimeoutError:
                if self._loop.time() - self._last_write >= 0.99 * (keep_alive or 0):
                    await self.write(b": keep-alive\n\n")
        if not self._has_ended:
            self._has_left = True
            worker.cancel()

    async def respond(
        self, body: bytes, status: int = 200, headers: Mapping[str, str | None] | None = None
    ) -> None:
        fields = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        for name, value in (headers or {}).items():
            if value and _FIT_FOR_A_HEADER.fullmatch(value):
                fields.append((name.encode(), value.encode()))
        self._has_ended = True
        await self._send({"type": "http.response.start", "status": status, "headers": fields})
        await self._send({"type": "http.response.body", "body": body})

    async def write(self, events: bytes, is_last: bool = False) -> None:
        """The status goes out with the first write, so a failure before that keeps its own."""
        self._last_write = self._loop.time()
        async with self._writing:
            if self._has_ended:
                return
            self._has_ended = is_last
            if not self._is_streaming:
                self._is_streaming = True
                start = {"type": "http.response.start", "status": 200}
                await self._send(start | {"headers": list(_STREAM_HEADERS)})
            await self._send(
                {"type": "http.response.body", "body": events, "more_body": not is_last}
            )

    async def fail(self, failure: Failure, protocol: str) -> None:
        if self._is_streaming:
            await self.write(failure.event(protocol), is_last=True)
        elif not self._has_ended:
            # The rest of such a body would otherwise still be read, for as long as it takes.
            closing = {"connection": "close"} if failure.status in (401, 408) else {}
            await self.respond(failure.body(protocol), failure.status, failure.headers | closing)
