"""Run the async code for callers that block.

Each blocking call borrows an event loop and runs it on the caller's own thread, which costs
much less per delta than handing events over from another. Only where that thread already runs
a loop, as in Jupyter, does a helper thread run the borrowed one.
"""

from __future__ import annotations

import asyncio
import contextlib
import selectors
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, Self, TypeVar

from ._forks import reset_after_fork

T = TypeVar("T")
_READ_AHEAD = 256  # items; bounds memory when a burst meets a slow reader
_MOST_IDLE_LOOPS = 64


class _Loop:
    def __init__(self) -> None:
        # Unlike epoll, poll has no state in the OS for a forked child to share.
        selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
        self.loop = asyncio.SelectorEventLoop(selector())
        self._helper = ThreadPoolExecutor(1, "llmbay-loop")

    def run_until_stopped(self) -> None:
        self._off_any_running_loop(self.loop.run_forever)

    def _off_any_running_loop(self, work: Callable[[], None]) -> None:
        if asyncio._get_running_loop() is None:
            return work()
        working = self._helper.submit(work)
        try:
            working.result()
        finally:
            if not working.done():  # interrupted
                self.loop.call_soon_threadsafe(self.loop.stop)
                working.result()

    def close(self) -> None:
        shutdown = self.loop.create_task(self.loop.shutdown_asyncgens())
        shutdown.add_done_callback(lambda _: self.loop.stop())
        while not shutdown.done():
            self.run_until_stopped()
        self.loop.close()
        self._helper.shutdown()


class Loops:
    """Idle loops are kept, because each holds its own open connections."""

    def __init__(self) -> None:
        self._idle: list[_Loop] = []
        self._lent: set[_Loop] = set()
        self._closed = False
        reset_after_fork(self)

    def borrow(self) -> _Loop:
        try:
            loop = self._idle.pop()
        except IndexError:
            loop = _Loop()
        self._lent.add(loop)
        return loop

    def owns(self, loop: _Loop) -> bool:
        return loop in self._lent

    def give_back(self, loop: _Loop) -> None:
        self._lent.remove(loop)
        if self._closed or len(self._idle) >= _MOST_IDLE_LOOPS:
            loop.close()
        else:
            self._idle.append(loop)

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().close()

    def after_fork(self) -> object:
        inherited, self._idle, self._lent = (self._idle, self._lent), [], set()
        return inherited


class _Pump(Generic[T]):
    """One task reads the generator from start to end, and stops the loop when it has news."""

    def __init__(self, source: AsyncGenerator[T, None], loop: asyncio.AbstractEventLoop) -> None:
        self.items: deque[T] = deque()
        self.error: BaseException | None = None
        self.task = loop.create_task(self._read(source, loop))
        # Set one turn of the loop after the task's end, which is when transports close sockets.
        self.finished = False
        self.task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Task[None]) -> None:
        self.finished = True
        task.get_loop().stop()

    async def _read(self, source: AsyncGenerator[T, None], loop: asyncio.AbstractEventLoop) -> None:
        items = self.items
        try:
            await asyncio.sleep(0)  # lets the loop notice connections that closed while it idled
            async with contextlib.aclosing(source):
                async for item in source:
                    items.append(item)
                    loop.stop()
                    if len(items) >= _READ_AHEAD:
                        await asyncio.sleep(0)
        except BaseException as error:
            self.error = error


class BlockingIterator(Generic[T]):
    """An async generator as an iterator. Closing, dropping or interrupting it cancels it."""

    def __init__(self, source: AsyncGenerator[T, None], loops: Loops) -> None:
        self._loops, self._loop = loops, loops.borrow()
        self._pump = _Pump(source, self._loop.loop)
        self._driving = threading.Lock()
        self._ended = self._cancelled = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        pump = self._pump
        if not pump.items:
            try:
                with self._driving:
                    while not (pump.items or pump.finished):
                        self._loop.run_until_stopped()
            except BaseException:
                self.close()
                raise
            if not pump.items:
                error, pump.error = pump.error, None
                self.close()
                raise StopIteration if error is None or self._cancelled else error
        return pump.items.popleft()

    def close(self) -> None:
        if self._ended or not self._loops.owns(self._loop):
            return
        task = self._pump.task
        if not (task.done() or self._cancelled):
            self._cancelled = True
            task.get_loop().call_soon_threadsafe(task.cancel)
        with self._driving:
            if self._ended:
                return
            while not self._pump.finished:
                self._loop.run_until_stopped()
            self._ended = True
            self._pump.items.clear()
            self._loops.give_back(self._loop)

    def __del__(self) -> None:
        self.close()
