"""Close a connection on which no whole request head arrives.

Uvicorn limits only the silence after a response. A connection that never speaks, or stops within
its headers, would keep a file descriptor for as long as the gateway runs.
"""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class Connection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_request()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._limit.cancel()
        self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        self._limit.cancel()
        super().connection_lost(exc)

    def _await_request(self) -> None:
        self._limit = self.loop.call_later(self.timeout_keep_alive, self._close_unless_answering)

    def _close_unless_answering(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()
