"""One order of arrival for callers on any number of event loops.

Nothing is handed to a waiter, because its loop may be paused: the one in front helps itself.
Each loop has a line, whose first waiter shows signs of life and is passed over when they stop.

There is no lock. A line is changed only on its own loop, and other loops read snapshots. The
garbage collector can close an abandoned stream at any point, so a lock here could deadlock.
"""

import asyncio
import contextlib
import itertools
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable

HEARTBEAT = 0.1  # seconds between two looks by the first waiter of a line
_PATIENCE = 0.5  # seconds without a look, after which it is passed over


class _Waiter:
    def __init__(self, number: int) -> None:
        self.number = number
        self.loop = asyncio.get_running_loop()
        self.seen = time.monotonic()
        self.woken = asyncio.Event()

    async def sleep(self, seconds: float) -> None:
        alarm = self.loop.call_later(seconds, self.woken.set)
        try:
            await self.woken.wait()
        finally:
            alarm.cancel()


class Queue:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._lines: dict[asyncio.AbstractEventLoop, OrderedDict[_Waiter, None]] = {}
        self._firsts: dict[asyncio.AbstractEventLoop, _Waiter] = {}

    async def wait(
        self, try_to_go: Callable[[], Awaitable[float]], reconsider: Callable[[], Awaitable[None]]
    ) -> None:
        """Once in front, call `try_to_go` until it returns 0 and not a time to wait.

        `reconsider` is called on arrival and on each waking, wherever in the line. It may raise.
        """
        waiter = _Waiter(next(self._numbers))
        self._lines.setdefault(waiter.loop, OrderedDict())[waiter] = None
        try:
            self._firsts.setdefault(waiter.loop, waiter)
            while True:
                waiter.woken.clear()
                await reconsider()
                if self._firsts[waiter.loop] is not waiter:
                    await waiter.woken.wait()
                    continue
                waiter.seen = time.monotonic()
                seconds = await try_to_go() if self._is_in_front(waiter) else HEARTBEAT
                if not seconds:
                    return
                await waiter.sleep(min(seconds, HEARTBEAT))
        finally:
            self._leave(waiter)

    def wake_front(self) -> None:
        lately = time.monotonic() - _PATIENCE
        alive = [first for first in self._firsts.copy().values() if first.seen > lately]
        if alive:
            front = min(alive, key=lambda first: first.number)
            with contextlib.suppress(RuntimeError):  # its loop has closed
                front.loop.call_soon_threadsafe(front.woken.set)

    def wake_all(self) -> None:
        def wake_line() -> None:
            for waiter in list(self._lines.get(asyncio.get_running_loop(), ())):
                waiter.woken.set()

        for loop in self._lines.copy():
            with contextlib.suppress(RuntimeError):  # it has closed
                loop.call_soon_threadsafe(wake_line)

    def _is_in_front(self, waiter: _Waiter) -> bool:
        lately = waiter.seen - _PATIENCE
        firsts = self._firsts.copy().values()
        return not any(first.number < waiter.number and first.seen > lately for first in firsts)

    def _leave(self, waiter: _Waiter) -> None:
        line = self._lines[waiter.loop]
        del line[waiter]
        if self._firsts[waiter.loop] is not waiter:
            return
        if line:
            successor = self._firsts[waiter.loop] = next(iter(line))
            successor.seen = time.monotonic()
            with contextlib.suppress(RuntimeError):  # its loop has closed
                successor.woken.set()
        else:
            del self._lines[waiter.loop], self._firsts[waiter.loop]
        self.wake_front()
