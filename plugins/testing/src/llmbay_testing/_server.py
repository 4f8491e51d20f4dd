"""A scripted server on loopback. The request's path decides which protocol it answers in."""

import contextlib
import json
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from http.client import parse_headers
from typing import Any, Self

from ._embeddings import EMBEDDING_PATHS, ServerEmbeddings
from ._script import Answer, Failure, Raw, Script
from ._wire import BODIES, STREAMS


@dataclass(frozen=True)
class Received:
    """A request that a `ScriptedServer` got."""

    path: str
    headers: Mapping[str, str]
    """Names are in lower case."""
    content: bytes
    time: float
    """On the clock of `time.monotonic`."""

    @property
    def body(self) -> Any:
        """Its content, parsed as JSON."""
        return json.loads(self.content or "null")

    @property
    def key(self) -> str | None:
        """The key that it showed, in whichever header."""
        names = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
        sent = next((self.headers[name] for name in names if name in self.headers), None)
        return sent and sent.removeprefix("Bearer ")


class ScriptedServer(Script[Received, Failure | Raw]):
    """Speaks Chat Completions, Responses, Messages and Gemini at `url`, inside a `with` block."""

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        super().__init__()
        self.embeddings = ServerEmbeddings[Received]()
        self.connections = 0
        """How many were accepted."""
        self._tls = tls
        self._sockets: set[socket.socket] = set()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._listener.getsockname()[1]}"
        self._closing = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    def fails(self, status: int, message: str = "A scripted failure.", **details: Any) -> Self:
        """Queue a `Failure`."""
        return self.plays(Failure(status, message, **details))

    def sends(self, *writes: bytes | float, **details: Any) -> Self:
        """Queue a `Raw` body."""
        return self.plays(Raw(writes, **details))

    def __enter__(self) -> Self:
        self._acceptor.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing = True
        socket.create_connection(self._listener.getsockname()).close()  # wakes accept()
        self._acceptor.join()
        self._listener.close()
        for connection in list(self._sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            if self._closing:
                return connection.close()
            self.connections += 1
            threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):  # a client may hang up whenever it likes
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            self._sockets.add(connection)
            with connection, connection.makefile("rb") as reader:
                while line := reader.readline():
                    headers = {k.lower(): v for k, v in parse_headers(reader).items()}
                    content = reader.read(int(headers.get("content-length", 0)))
                    request = Received(line.split()[1].decode(), headers, content, time.monotonic())
                    if not self._respond(connection, request):
                        break
        self._sockets.discard(connection)

    def _respond(self, connection: socket.socket, request: Received) -> bool:
        """Play one turn, and say whether the connection can carry another."""
        embeds = request.path.partition("?")[0].endswith(EMBEDDING_PATHS)
        turn, number = self.embeddings.respond(request) if embeds else self._take(request)
        if isinstance(turn, Answer):
            turn = self._encoded(turn, request, number)
        elif isinstance(turn, Failure):
            error = {"message": turn.message, "type": turn.code, "code": turn.code}
            headers = {"content-type": "application/json", **turn.headers}
            turn = Raw([json.dumps({"error": error}).encode()], turn.status, headers)
        fields = {"transfer-encoding": "chunked", "x-request-id": f"req_{number}", **turn.headers}
        lines = [f"HTTP/1.1 {turn.status} Scripted", *(f"{k}: {v}" for k, v in fields.items())]
        try:
            connection.sendall("\r\n".join([*lines, "", ""]).encode())
            for write in turn.writes:
                if not isinstance(write, bytes):
                    _pause(connection, write)
                elif write:
                    connection.sendall(b"%x\r\n%s\r\n" % (len(write), write))
            if not turn.drop:
                connection.sendall(b"0\r\n\r\n")
        except OSError:
            self._note_abandoned()
            return False
        return not turn.drop

    def _encoded(self, answer: Answer, request: Received, number: int) -> Raw:
        """In the form that was asked for, unless the script counts deltas, which a body lacks."""
        protocol = request.path.partition("?")[0].rpartition("/")[2]
        model, _, method = protocol.partition(":")
        if is_gemini := method in ("generateContent", "streamGenerateContent"):
            protocol = "gemini"
        if protocol not in STREAMS:
            return Raw([b"No such path."], 404, {"content-type": "text/plain"})
        # Gemini has in its path what the others have in their body.
        in_path: Any = {"model": model, "stream": method.startswith("stream")}
        asked = in_path if is_gemini else request.body
        counts_deltas = answer.hold_after is not None or answer.cut_after is not None or answer.gap
        wants_body = not (asked.get("stream") or counts_deltas)
        if wants_body and (body := BODIES[protocol](answer, asked["model"], number)):
            content = json.dumps(body, ensure_ascii=False).encode(errors="backslashreplace")
            return Raw([content], headers={"content-type": "application/json"})

        def writes() -> Iterable[bytes | float]:
            sent = 0
            for frame, is_delta in STREAMS[protocol](answer, asked["model"], number):
                while sent == answer.hold_after and not self._released.is_set():
                    yield 0.002
                if sent == answer.cut_after:
                    return
                if is_delta and answer.gap:
                    yield answer.gap
                yield frame
                sent += is_delta

        return Raw(writes())


def _pause(connection: socket.socket, seconds: float) -> None:
    """Sleep, unless the client hangs up; it has nothing else to say in the middle of a reply."""
    with selectors.DefaultSelector() as selector:
        selector.register(connection, selectors.EVENT_READ)
        if selector.select(seconds):
            raise ConnectionAbortedError
