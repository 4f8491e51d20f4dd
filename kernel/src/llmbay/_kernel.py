"""The two fronts. `AsyncKernel` does the work, and `Kernel` waits for it."""

from __future__ import annotations

import asyncio
import os
import weakref
from collections.abc import AsyncGenerator, Awaitable, Collection, Iterable, Mapping
from typing import Any, Self, TypeVar, Unpack

from ._blocking import BlockingIterator
from ._borrowed import Loops
from ._convert import Input
from ._handles import Adapter, AdapterHandle, PluginHandle
from ._history import paired
from ._host import Host
from ._lifecycle import Setup
from ._listing import list_models
from ._plugins import load_plugin
from ._reply import Reply
from ._request import Options, Request
from ._routes import Route
from ._status import ModelInfo, Status
from ._stream import AsyncStream, Progress, Stream

T = TypeVar("T")


class AsyncKernel:
    """`settings` lie beneath those of the file, and `plugins` join the installed ones.

    A kernel starts on first use. It pickles as its arguments, so each process gets its own.
    """

    def __init__(
        self,
        settings: Mapping[str, Any] | None = None,
        plugins: Iterable[object] = (),
        discover: bool = True,
        disable: Collection[str] = (),
        home: str | os.PathLike[str] | None = None,
    ) -> None:
        disable = [disable] if isinstance(disable, str) else disable
        self._setup = Setup(settings, tuple(plugins), discover, disable, home)
        self.host = Host(self._setup)
        self._stop = weakref.finalize(self, self.host._lifecycle.close)

    async def complete(self, messages: Input, **options: Unpack[Options]) -> Reply:
        """The whole, checked reply, or `LLMError`."""
        progress = self._prepare(messages, options, restartable=True)
        async for _ in progress.events():
            pass
        return progress.reply()

    def stream(
        self, messages: Input, *, restart: bool = False, **options: Unpack[Options]
    ) -> AsyncStream:
        """Events as they arrive. Only with `restart` may the answer start over after a delta."""
        return AsyncStream(self._prepare(messages, options, restart))

    def _prepare(self, messages: Input, options: Options, restartable: bool) -> Progress:
        request = Request.build(messages, self.host.generation.model, **options)
        history = paired(request.messages, first_position=-1 if options.get("system") else 0)
        return Progress(self, request.replace(messages=history, restartable=restartable))

    async def models(self, route: str | None = None, *, ask: bool = True) -> list[ModelInfo]:
        """The models of one route, or of all. With `ask`, the endpoints are asked too."""
        return await list_models(self.host, route, ask)

    async def status(self) -> Status:
        return self.host._status()

    async def reload(self) -> Status:
        """Read settings and keys now. On return, whatever was valid is live."""
        return await asyncio.to_thread(self.host._reload)

    async def add_plugin(self, plugin: object) -> PluginHandle:
        return PluginHandle(self.host._lifecycle, load_plugin(plugin))

    async def register_adapter(
        self, adapter: Adapter, routes: Iterable[Route | str], *, name: str | None = None
    ) -> AdapterHandle:
        """Serve `routes` with `adapter(call)`, an async generator like `llmbay_stream`."""
        return AdapterHandle(self.host._lifecycle, adapter, routes, name)

    async def close(self) -> None:
        await self.host._per_loop.close_here()
        self._stop()

    async def __aenter__(self) -> Self:
        self.host._lifecycle.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return AsyncKernel, tuple(self._setup)


class Kernel:
    """`AsyncKernel` for code that blocks. Any number of threads may share one."""

    def __init__(
        self,
        settings: Mapping[str, Any] | None = None,
        plugins: Iterable[object] = (),
        discover: bool = True,
        disable: Collection[str] = (),
        home: str | os.PathLike[str] | None = None,
    ) -> None:
        self.aio = AsyncKernel(settings, plugins, discover, disable, home)
        """The same kernel for async code; see `run` and `iterate`."""
        self.host = self.aio.host
        self._loops = Loops()
        self._close_loops = weakref.finalize(self, self._loops.close)

    def complete(self, messages: Input, **options: Unpack[Options]) -> Reply:
        return self.run(self.aio.complete(messages, **options))

    def stream(
        self, messages: Input, *, restart: bool = False, **options: Unpack[Options]
    ) -> Stream:
        progress = self.aio._prepare(messages, options, restart)
        return Stream(progress, self.iterate(progress.events()))

    def models(self, route: str | None = None, *, ask: bool = True) -> list[ModelInfo]:
        return self.run(self.aio.models(route, ask=ask))

    def status(self) -> Status:
        return self.host._status()

    def reload(self) -> Status:
        return self.host._reload()

    def add_plugin(self, plugin: object) -> PluginHandle:
        return self.run(self.aio.add_plugin(plugin))

    def register_adapter(
        self, adapter: Adapter, routes: Iterable[Route | str], *, name: str | None = None
    ) -> AdapterHandle:
        return self.run(self.aio.register_adapter(adapter, routes, name=name))

    def run(self, work: Awaitable[T]) -> T:
        """Wait for async code. With `iterate`, this gives a plugin its blocking front."""

        async def result() -> AsyncGenerator[T, None]:
            yield await work

        (value,) = self.iterate(result())
        return value

    def iterate(self, source: AsyncGenerator[T, None]) -> BlockingIterator[T]:
        """Read an async generator. It runs only while the caller waits for its next item."""
        return BlockingIterator(source, self._loops)

    def close(self) -> None:
        self._close_loops()
        self.aio._stop()

    def __enter__(self) -> Self:
        self.host._lifecycle.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, tuple(self.aio._setup)
