"""Helpers for a kernel that serves several event loops at once."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import Any, Protocol


class Closable(Protocol):
    async def aclose(self) -> None: ...


Loop = asyncio.AbstractEventLoop


class PerLoop:
    """Objects that belong to one event loop, closed when it shuts down or the kernel closes."""

    def __init__(self) -> None:
        self._held: dict[Loop, tuple[dict[object, Any], AsyncGenerator[None]]] = {}

    async def get[C: Closable](self, factory: Callable[[], C]) -> C:
        loop = asyncio.get_running_loop()
        if loop not in self._held:
            for closed in [other for other in list(self._held) if other.is_closed()]:
                self._held.pop(closed, None)  # closed by hand, without shutting down
            # A loop closes its suspended async generators as it shuts down, which is the only
            # notice that it gives.
            objects: dict[object, Any] = {}
            self._held[loop] = objects, self._keep(loop, objects)
            await anext(self._held[loop][1])
        objects = self._held[loop][0]
        if factory not in objects:
            objects[factory] = factory()
        found: C = objects[factory]
        return found

    async def _keep(self, loop: Loop, objects: dict[object, Any]) -> AsyncGenerator[None]:
        try:
            yield
        finally:
            self._held.pop(loop, None)
            for held in objects.values():
                await held.aclose()

    async def close_here(self) -> None:
        if held := self._held.get(asyncio.get_running_loop()):
            await held[1].aclose()


class Signal:
    """Wakes waiters on any loop, from any thread."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Event, Loop] = {}

    @contextlib.contextmanager
    def listening(self) -> Iterator[asyncio.Event]:
        event = asyncio.Event()
        self._waiters[event] = asyncio.get_running_loop()
        try:
            yield event
        finally:
            del self._waiters[event]

    def fire(self) -> None:
        for event, loop in self._waiters.copy().items():
            with contextlib.suppress(RuntimeError):  # its loop has closed
                loop.call_soon_threadsafe(event.set)
