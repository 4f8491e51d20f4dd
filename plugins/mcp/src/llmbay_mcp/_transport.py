"""Open the way to one server, and keep what may explain its failure, without its secrets."""

import asyncio
import contextlib
import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from llmbay import Secret, origin_of, start_thread

from ._settings import ServerSettings

_LARGEST_EVENT = 64 * 2**20  # bytes; the package's own limit is less than many a screenshot
_STDERR_KEPT, _STDERR_SHOWN = 2**16, 1500
_PLAIN_ARGUMENT = re.compile(r"--[a-z-]+|@[\w.-]+/[\w.@-]+|[\w./~-]+\.(py|[cm]?js|ts|jar)")
_NEVER_BY_PROXY = dict.fromkeys(["all://localhost", "all://127.0.0.1", "all://[::1]"])


class Transport:
    def __init__(self, settings: ServerSettings, home: Path, exited: Callable[[], None]) -> None:
        """`exited` is called, on another thread, once a server's process has gone."""
        self._settings, self._home, self._exited = settings, home, exited
        self._secrets = _secrets_in(settings)
        self._stderr = b""
        self.refusal: str | None = None
        """The HTTP status of the last message, if it was an error. The package drops it."""

    def open(self) -> contextlib.AbstractAsyncContextManager[Any]:
        settings = self._settings
        return self._reach(settings.url) if settings.url else self._start(settings.command or "")

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = secret.redact(text)
        return text

    def advice(self) -> str:
        """What the person who runs the program needs to know, and a model does not."""
        if url := self._settings.url:
            return f"Check its url, at {origin_of(url)}, and its headers."
        # Cut after redacting, or the cut might leave half of a secret.
        written = self.redact(self._stderr.decode(errors="replace"))[-_STDERR_SHOWN:].strip()
        written = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", written)
        return "Check its command, args and env." + (written and f" Its stderr ends:\n{written}")

    @contextlib.asynccontextmanager
    async def _start(self, command: str) -> AsyncIterator[Any]:
        line = [os.path.expanduser(command), *self._settings.args]
        if sys.platform != "win32":  # there the package's job object does the guard's work
            guard = Path(__file__).with_name("_guard.py")
            line = [sys.executable, "-I", "-S", str(guard), str(os.getpid()), *line]
        parameters = StdioServerParameters(
            command=line[0],
            args=line[1:],
            env=self._settings.env,  # the package adds only PATH, HOME and the like
            cwd=self._home / os.path.expanduser(self._settings.cwd) if self._settings.cwd else None,
        )
        reading, writing = os.pipe()
        all_read = start_thread(partial(self._read_stderr, reading), "llmbay-mcp-stderr")
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(_wait_briefly, all_read)
            with open(writing, "w") as stderr:
                streams = await stack.enter_async_context(stdio_client(parameters, stderr))
            yield streams

    def _read_stderr(self, descriptor: int) -> None:
        with open(descriptor, "rb", buffering=0) as pipe:
            while written := pipe.read(_STDERR_KEPT):
                self._stderr = (self._stderr + written)[-_STDERR_KEPT:]
        self._exited()

    @contextlib.asynccontextmanager
    async def _reach(self, url: str) -> AsyncIterator[Any]:
        client = httpx2.AsyncClient(
            headers=self._settings.headers,
            timeout=None,  # the start and each call have their own limits
            mounts=_NEVER_BY_PROXY,
            event_hooks={"response": [self._note_status]},
        )
        if self._settings.type == "sse":
            async with sse_client(
                url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=_LARGEST_EVENT
            ) as streams:
                yield streams
            return
        async with (
            client,
            streamable_http_client(
                url,
                http_client=client,
                max_sse_event_size=_LARGEST_EVENT,
                keep_open_on_network_error=True,  # one broken request must not end the others
            ) as streams,
        ):
            yield streams

    async def _note_status(self, response: httpx2.Response) -> None:
        # A streamable server may refuse the optional stream, which is asked for with GET.
        if response.request.method == "POST" or self._settings.type == "sse":
            self.refusal = f"HTTP {response.status_code}" if response.is_error else None


def _secrets_in(settings: ServerSettings) -> list[Secret]:
    """The longest come first, since one may hold another."""
    url = urlsplit(settings.url or "")  # some services put the key in its path or query
    found = {url.path, url.query, *(value for _, value in parse_qsl(url.query))}
    for text in (*settings.env.values(), *settings.headers.values(), *_given_in(settings.args)):
        found |= {text, re.sub(r"(?i)^\s*(bearer|basic|token) ", "", text)}
    return [Secret(text) for text in sorted(found, key=len, reverse=True)]


def _given_in(args: Sequence[str]) -> Iterator[str]:
    """Any argument may be a key, so all but the names of options and of files are hidden."""
    for argument in args:
        if _PLAIN_ARGUMENT.fullmatch(argument) or os.path.exists(argument):
            continue
        yield argument
        # A server quotes the part that it has parsed: of `--key=V`, `Name: V` or `user:V@host`.
        yield from re.findall(r"[=:]\s*([^\s=:@&/]+)", argument)
        yield re.split(r"[=:]\s*", argument, maxsplit=1)[-1]


async def _wait_briefly(last_words: Future[None]) -> None:
    with anyio.move_on_after(1, shield=True):
        await asyncio.wrap_future(last_words)
