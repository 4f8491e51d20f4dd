"""Send a request on one of aiohttp's connections, and know what has happened on that connection.

A `ClientSession` would add redirects, cookies and silent resends, and a tenth to a call's cost. Nor
does it say whether a connection that broke had been used before, or had begun to answer, and only
those two facts make a resend safe. It can lose a server's last words, and it limits idle
connections by age, but not by number.
"""

import asyncio
import socket
import ssl
from collections.abc import Hashable
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import aiohttp
from aiohttp import ClientRequest, ClientResponse
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

LONGEST_HEADER = 2**17  # bytes
MOST_HEADERS = 512
_MOST_IDLE = 128  # connections
_LISTEN_FOR = 1  # seconds
_KEEP_ALIVE = 15  # seconds
_PROBE_AFTER = 60  # seconds of silence
_TCP_KEEPIDLE = getattr(socket, "TCP_KEEPALIVE", None) or socket.TCP_KEEPIDLE  # macOS's name first


class HungUp(aiohttp.ClientConnectionError):
    """The connection ended before the head of the response did."""

    def __init__(self, line: _Line) -> None:
        super().__init__("the server closed the connection before it had answered")
        self.reused, self.heard, self.destination = line.reused, line.heard, line.destination

    @property
    def had_alert(self) -> bool:
        return "ALERT" in str(self.__cause__)


def _socket_for(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    # While one body is awaited, only these probes keep a NAT from forgetting the connection.
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    made.setsockopt(socket.IPPROTO_TCP, _TCP_KEEPIDLE, _PROBE_AFTER)
    return made


async def raise_tls_alert(host: str | None, port: int | None, tls: ssl.SSLContext) -> None:
    """Connect and only listen, to hear why a server hangs up on a new connection.

    A TLS 1.3 server refuses a client after the handshake. If writing the request fails first, the
    event loop drops the connection with the server's alert unread.
    """
    try:
        async with asyncio.timeout(_LISTEN_FOR):
            reader, writer = await asyncio.open_connection(host, port, ssl=tls)
            try:
                await reader.read(1)
            finally:
                writer.transport.abort()
    except OSError as error:
        if isinstance(error, ssl.SSLError) and "ALERT" in str(error):
            raise


class _Line(ResponseHandler):
    """One connection, and what has happened on it during its latest request."""

    def __init__(self, loop: asyncio.AbstractEventLoop, idle: dict[_Line, None]) -> None:
        super().__init__(loop)
        self._idle = idle
        self.reused = self.heard = self._is_held_up = False
        self.destination: Hashable = None
        self.tls_error: ssl.SSLError | None = None

    def begin(self, destination: Hashable) -> None:
        self._idle.pop(self, None)
        self.reused, self.heard = self.destination is not None, False
        self.destination = destination
        self.set_response_params(
            read_until_eof=True,
            auto_decompress=False,
            max_line_size=LONGEST_HEADER,
            max_field_size=LONGEST_HEADER,
            max_headers=MOST_HEADERS,
        )

    def rest(self) -> None:
        if self.is_connected():
            self._idle[self] = None

    def drop(self) -> None:
        del self._idle[self]
        self.close()

    def close(self) -> None:
        """A polite close waits until the server has read all that was sent, maybe for ever."""
        self.abort()

    def data_received(self, data: bytes) -> None:
        self.heard = True
        ResponseHandler.data_received(self, data)

    def pause_reading(self) -> None:
        self._is_held_up = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        """aiohttp calls this for every chunk that is read, and would run its parser each time."""
        if self._is_held_up:
            self._is_held_up = False
            super().resume_reading(resume_parser)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._idle.pop(self, None)
        self.tls_error = exc if isinstance(exc, ssl.SSLError) else None
        super().connection_lost(exc)


class Connector(aiohttp.TCPConnector):
    """Keeps connections apart by destination: the origin, the proxy and the TLS context."""

    def __init__(self) -> None:
        # Queueing is for the limits plugin; a hidden queue here would pass for a slow server.
        super().__init__(limit=0, keepalive_timeout=_KEEP_ALIVE, socket_factory=_socket_for)
        self._idle: dict[_Line, None] = {}  # the longest idle comes first
        make_line: Any = partial(_Line, asyncio.get_running_loop(), self._idle)
        self._factory = make_line  # aiohttp has no public way to choose its protocol class

    async def send(self, request: ClientRequest, seconds_to_connect: float) -> ClientResponse:
        """Return once the head of the response is here."""
        try:
            connection = await self.connect(request, [], _timeout(seconds_to_connect))
        except TimeoutError as error:
            raise aiohttp.ConnectionTimeoutError from error
        line, response = connection.protocol, None
        assert isinstance(line, _Line)
        line.begin(request.connection_key)
        connection.add_callback(line.rest)
        if not line.reused:
            # Only a new connection adds a descriptor. Making room just then lets a burst of any
            # size use its connections again.
            for oldest in list(islice(self._idle, max(0, len(self._idle) - _MOST_IDLE))):
                oldest.drop()
        try:
            response = await request.send(connection)
            return await _started(response, connection, line)
        except BaseException:
            (response or connection).close()
            raise

    def drop_idle(self, destination: Hashable) -> None:
        for line in [line for line in self._idle if line.destination == destination]:
            line.drop()


async def _started(response: ClientResponse, connection: Connection, line: _Line) -> ClientResponse:
    try:
        return await response.start(connection)
    except (aiohttp.ClientConnectionError, OSError) as error:
        for _ in range(2):  # The loop tells the connection why it ended only a moment later.
            await asyncio.sleep(0)
        raise HungUp(line) from line.tls_error or error


@lru_cache
def _timeout(seconds_to_connect: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=seconds_to_connect)
