"""Event loops that blocking calls borrow.

A borrowed loop runs on the caller's own thread, which costs much less per delta than handing
events over from another. Only where that thread already runs a loop, as in Jupyter, does a
helper thread run it.
"""

from __future__ import annotations

import asyncio
import selectors
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from types import FrameType
from typing import Any

from ._forks import reset_after_fork

_MOST_IDLE_LOOPS = 64


# Unlike epoll, poll has no state in the OS for a forked child to share.
class _Selector(getattr(selectors, "PollSelector", selectors.SelectSelector)):  # type: ignore[misc]
    _had_news = False

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        """A loop looks again between a read and the task that it woke, which only costs a call."""
        events = [] if self._had_news and timeout == 0 else super().select(timeout)
        self._had_news = bool(events)
        return events


class BorrowedLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        super().__init__(_Selector())
        self.interrupted = False
        self._helper = ThreadPoolExecutor(1, "llmbay-loop")

    def run_until_stopped(self) -> None:
        if asyncio._get_running_loop() is None:
            self.run_forever()
            if self.interrupted:
                self.interrupted = False
                raise KeyboardInterrupt
            return
        working = self._helper.submit(self.run_forever)
        try:
            working.result()
        finally:
            if not working.done():  # interrupted
                self.call_soon_threadsafe(self.stop)
                working.result()

    def shut_down(self) -> None:
        closing = self.create_task(self.shutdown_asyncgens())
        closing.add_done_callback(lambda _: self.stop())
        while not closing.done():
            self.run_until_stopped()
        self.close()
        self._helper.shutdown()


def _on_ctrl_c(number: int, frame: FrameType | None) -> None:
    """Raised in the midst of asyncio's own code, the interrupt could lose a task's wake-up."""
    loop, module = asyncio._get_running_loop(), frame.f_globals.get("__name__", "") if frame else ""
    delicate = module.startswith(("asyncio", "selectors", "_weakref", __name__))
    if not (isinstance(loop, BorrowedLoop) and delicate):
        raise KeyboardInterrupt
    loop.interrupted = True
    loop.call_soon_threadsafe(loop.stop)


def _swap_ctrl_c(old: object, new: Any) -> None:
    """A handler of the program's own is left alone."""
    if (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is old
    ):
        signal.signal(signal.SIGINT, new)


class Loops:
    """Idle loops are kept, because each holds its own open connections."""

    def __init__(self) -> None:
        self._idle: list[BorrowedLoop] = []
        self._lent: set[BorrowedLoop] = set()
        self._closed = False
        reset_after_fork(self)

    def borrow(self) -> BorrowedLoop:
        try:
            loop = self._idle.pop()
        except IndexError:
            loop = BorrowedLoop()
        self._lent.add(loop)
        _swap_ctrl_c(signal.default_int_handler, _on_ctrl_c)
        return loop

    def owns(self, loop: BorrowedLoop) -> bool:
        return loop in self._lent

    def give_back(self, loop: BorrowedLoop) -> None:
        self._lent.remove(loop)
        _swap_ctrl_c(_on_ctrl_c, signal.default_int_handler)
        if self._closed or len(self._idle) >= _MOST_IDLE_LOOPS:
            loop.shut_down()
        else:
            self._idle.append(loop)

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().shut_down()

    def after_fork(self) -> object:
        inherited, self._idle, self._lent = (self._idle, self._lent), [], set()
        return inherited
