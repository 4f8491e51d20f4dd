"""Read an async generator from code that blocks."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import AsyncGenerator
from typing import Generic, Self, TypeVar

from ._borrowed import Loops

T = TypeVar("T")
_READ_AHEAD = 256  # items; bounds memory when a burst meets a slow reader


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
        self._pump = _Pump(source, self._loop)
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
