"""The two fronts. `AsyncKernel` does the work, and `Kernel` waits for it."""

import asyncio
import os
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, Self, Unpack

from ._blocking.iterator import BlockingIterator, send_all
from ._blocking.loops import Loops
from ._chat.convert import Input
from ._chat.history import paired
from ._chat.operation import CHAT
from ._chat.reply import Reply
from ._chat.request import Options, Request
from ._chat.state import CallState
from ._core.chain import Chain
from ._core.errors import LLMError
from ._core.failures import log_failure
from ._core.host import Host
from ._core.loading import check_backend_hooks, load_all, load_plugin
from ._core.operations import BaseRequest, Operation
from ._core.routes import Route
from ._core.runtime import Runtime
from ._core.status import Status
from ._embed.operation import EMBED
from ._embed.request import EmbedOptions, EmbedRequest
from ._embed.result import Embeddings
from ._streams import AsyncStream, Stream
lazy from ._embed.parts import embed
lazy from ._handles import Adapter, AdapterHandle, PluginHandle
lazy from ._listing import ModelInfo, list_models

_OPERATIONS = (CHAT, EMBED)


class AsyncKernel:
    """`Kernel` for async code, with the same arguments. It runs on its caller's event loop."""

    def __init__(
        self,
        settings: Mapping[str, Any] | None = None,
        plugins: Iterable[object] = (),
        discover: bool = True,
        disable: Collection[str] = (),
        home: str | os.PathLike[str] | None = None,
    ) -> None:
        plugins, disable = tuple(plugins), [disable] if isinstance(disable, str) else disable
        self._arguments = settings, plugins, discover, disable, home
        load = partial(load_all, plugins, discover, disable, _OPERATIONS)
        self._runtime = Runtime(settings or {}, load)
        self.host = Host(self._runtime, home)
        self._stop = weakref.finalize(self, self._runtime.close)

    async def complete(self, messages: Input, **options: Unpack[Options]) -> Reply:
        """The whole, checked reply, or `LLMError`."""
        return await self._prepare(messages, options).finish()

    def stream(
        self, messages: Input, *, restart: bool = False, **options: Unpack[Options]
    ) -> AsyncStream:
        """Events as they arrive. Only with `restart` may the answer start over after a delta."""
        return AsyncStream(self._prepare(messages, options, restart, wants_deltas=True))

    async def embed(
        self, texts: str | Iterable[str], **options: Unpack[EmbedOptions]
    ) -> Embeddings:
        """One checked vector for each text, in order and all from one model, or `LLMError`."""
        return await embed(self.host, EmbedRequest.build(self.host, texts, **options))

    async def perform(self, operation: Operation, request: BaseRequest) -> Any:
        """The result of an operation that a plugin has added, or `LLMError`."""
        try:
            return await Chain(self.host, operation).perform(request)
        except LLMError as error:
            log_failure(error, request)
            raise

    async def models(self, route: str | None = None, *, ask: bool = True) -> list[ModelInfo]:
        """The models of one route, or of all. With `ask`, the endpoints are asked too."""
        return await list_models(self.host, route, ask)

    async def status(self) -> Status:
        """The live plugins, routes and middleware, and whatever stands refused."""
        return self._runtime.status()

    async def reload(self) -> Status:
        """Read settings and keys now. On return, whatever was valid is live."""
        return await asyncio.to_thread(self._runtime.reload)

    async def add_plugin(self, plugin: object) -> PluginHandle:
        """Add a plugin while the kernel runs. The handle's `dispose()` removes it."""
        return self._add_plugin(plugin)

    async def register_adapter(
        self, adapter: Adapter, routes: Iterable[Route | str], *, name: str | None = None
    ) -> AdapterHandle:
        """Serve `routes` with `adapter(call)`, an async generator like `llmbay_stream`."""
        return AdapterHandle(self._runtime, adapter, routes, name)

    async def close(self) -> None:
        """Close connections, and end what the plugins have started."""
        await self._runtime.per_loop.close_here()
        self._stop()

    async def __aenter__(self) -> Self:
        self._runtime.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return AsyncKernel, self._arguments

    def _prepare(
        self, messages: Input, options: Options, restart: bool = True, wants_deltas: bool = False
    ) -> CallState:
        self._runtime.started()
        request = Request.build(self.host, messages, **options)
        history = request.messages
        if Operation not in request.context:  # Another may take only a part of a history.
            history = paired(history, first_position=-1 if options.get("system") else 0)
        request = request.replace(messages=history, restartable=restart, wants_deltas=wants_deltas)
        return CallState(self.host, request, self)

    def _add_plugin(self, target: object) -> PluginHandle:
        self._runtime.start()
        plugin = load_plugin(target)
        check_backend_hooks(plugin, _OPERATIONS, [plugin, *self._runtime.live.plugins])
        return PluginHandle(self._runtime, plugin)


class Kernel:
    """Calls models, for code that blocks. Any number of threads may share one.

    It starts on first use, and `with Kernel() as kernel` guarantees the clean-up. It pickles as its
    arguments, so each process gets its own.

    Args:
        settings: Settings that lie beneath those of the file.
        plugins: Classes, instances or modules that join the installed plugins.
        discover: Whether to load the installed plugins.
        disable: The names of installed plugins to leave out.
        home: The folder for settings, keys and stored data, in place of `$LLMBAY_HOME`.
    """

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
        self.host, self._runtime = self.aio.host, self.aio._runtime
        self._loops = Loops()
        self._close_loops = weakref.finalize(self, self._loops.close)

    def complete(self, messages: Input, **options: Unpack[Options]) -> Reply:
        """The whole, checked reply, or `LLMError`."""
        state = self.aio._prepare(messages, options)
        reply: Reply = BlockingIterator(lambda job: state.finish(), self._loops, self).result()
        return reply

    def stream(
        self, messages: Input, *, restart: bool = False, **options: Unpack[Options]
    ) -> Stream:
        """Events as they arrive. Only with `restart` may the answer start over after a delta."""
        state = self.aio._prepare(messages, options, restart, wants_deltas=True)
        return Stream(state, self.iterate(state.events(), read_past=lambda event: True))

    def embed(self, texts: str | Iterable[str], **options: Unpack[EmbedOptions]) -> Embeddings:
        """One checked vector for each text, in order and all from one model, or `LLMError`."""
        # The texts are read on this thread, since they may come from a file or a cursor.
        return self.run(embed(self.host, EmbedRequest.build(self.host, texts, **options)))

    def perform(self, operation: Operation, request: BaseRequest) -> Any:
        """The result of an operation that a plugin has added, or `LLMError`."""
        return self.run(self.aio.perform(operation, request))

    def models(self, route: str | None = None, *, ask: bool = True) -> list[ModelInfo]:
        """The models of one route, or of all. With `ask`, the endpoints are asked too."""
        return self.run(self.aio.models(route, ask=ask))

    def status(self) -> Status:
        """The live plugins, routes and middleware, and whatever stands refused."""
        return self._runtime.status()

    def reload(self) -> Status:
        """Read settings and keys now. On return, whatever was valid is live."""
        return self._runtime.reload()

    def add_plugin(self, plugin: object) -> PluginHandle:
        """Add a plugin while the kernel runs. The handle's `dispose()` removes it."""
        return self.aio._add_plugin(plugin)

    def register_adapter(
        self, adapter: Adapter, routes: Iterable[Route | str], *, name: str | None = None
    ) -> AdapterHandle:
        """Serve `routes` with `adapter(call)`, an async generator like `llmbay_stream`."""
        return AdapterHandle(self._runtime, adapter, routes, name)

    def run[T](self, work: Awaitable[T]) -> T:
        """Wait for async code. With `iterate`, this gives a plugin its blocking front."""
        result: T = BlockingIterator(lambda job: work, self._loops, self).result()
        return result

    def iterate[T](
        self, source: AsyncGenerator[T], read_past: Callable[[T], bool] = lambda item: False
    ) -> BlockingIterator[T]:
        """Read an async generator. It waits at each item for the caller, unless `read_past` it."""
        return BlockingIterator(partial(send_all, source, read_past), self._loops, self)

    def close(self) -> None:
        """Close connections, and end what the plugins have started."""
        self._close_loops()
        self.aio._stop()

    def __enter__(self) -> Self:
        self._runtime.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, self.aio._arguments
