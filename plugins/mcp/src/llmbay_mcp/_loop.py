"""An event loop on a thread of its own, which starts when it first has work.

A connection belongs to the loop that made it, while callers' loops come and go. So a kernel's
connections all live here, and any number of threads and loops share them.
"""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any

from llmbay import start_thread

_CLOSING_PATIENCE = 10.0  # seconds; the `mcp` package bounds each of its own waits


class OwnLoop:
    def __init__(self, wind_up: Callable[[], Awaitable[None]]) -> None:
        self._wind_up = wind_up
        self._lock = threading.RLock()
        self.closed = False
        self._closing = asyncio.Event()
        self._ended: Future[None] | None = None
        self._loop: Future[asyncio.AbstractEventLoop] = Future()
        self._loop.set_running_or_notify_cancel()  # so that no caller who leaves can cancel it

    async def run[T](self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Wait for `work()` from any loop. Cancelling the wait cancels the work."""
        if not self._loop.done():
            with self._lock:
                self._refuse_if_closed()
                self._ended = self._ended or start_thread(self._serve, "llmbay-mcp")
            await asyncio.wrap_future(self._loop)
        with self._lock:
            self._refuse_if_closed()
            outcome = asyncio.run_coroutine_threadsafe(work(), self._loop.result())
        return await asyncio.wrap_future(outcome)

    def post(self, callback: Callable[[], None]) -> None:
        """Have the loop call back, if it is running."""
        if self._loop.done():
            with contextlib.suppress(RuntimeError):  # it has ended
                self._loop.result().call_soon_threadsafe(callback)

    def close(self) -> None:
        with self._lock:
            self.closed = True
        self._loop.add_done_callback(lambda _: self.post(self._closing.set))
        # The garbage collector may close a forgotten kernel on any thread, even the loop's own.
        on_the_loop = self._loop.done() and self._loop.result() is asyncio._get_running_loop()
        if self._ended and not on_the_loop:
            with contextlib.suppress(TimeoutError):
                self._ended.exception(_CLOSING_PATIENCE)

    def _refuse_if_closed(self) -> None:
        if self.closed:
            raise RuntimeError("This kernel is closed. Make a new one.")

    def _serve(self) -> None:
        async def until_closed() -> None:
            self._loop.set_result(asyncio.get_running_loop())
            await self._closing.wait()
            await self._wind_up()

        asyncio.run(until_closed())
