"""Threads and queues that also work where gevent has replaced the standard library's."""

import importlib
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol


def gevent_is_in_charge() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_anything_patched())


def start_thread[T](work: Callable[[], T], name: str, *, may_be_green: bool = False) -> Future[T]:
    """Run `work` on a thread that keeps no program alive. Under gevent too it is one of the OS."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    if gevent_is_in_charge() and not may_be_green:  # there, a Thread is a greenlet
        # The first hub imports gevent's loop, and two threads that do so at once recurse for ever.
        sys.modules["gevent"].get_hub()
        sys.modules["gevent.monkey"].get_original("_thread", "start_new_thread")(run, ())
    else:
        threading.Thread(target=run, name=name, daemon=True).start()
    return outcome


class Mailbox(Protocol):
    """Any thread puts, and the thread that made it gets. Neither holds a lock meanwhile."""

    def put(self, item: Any, /) -> None: ...
    def get(self, block: bool, timeout: float, /) -> Any: ...
    def qsize(self) -> int: ...


class _GreenMailbox:
    def __init__(self) -> None:
        self._queue = importlib.import_module("gevent.queue").Queue()
        self._hub = sys.modules["gevent"].get_hub()
        self._put = self._got = 0

    def put(self, item: Any) -> None:
        self._put += 1
        self._hub.loop.run_callback_threadsafe(self._queue.put, item)

    def get(self, block: bool, timeout: float) -> Any:
        item = self._queue.get(block, timeout)
        self._got += 1
        return item

    def qsize(self) -> int:
        return self._put - self._got


def new_mailbox() -> Mailbox:
    return _GreenMailbox() if gevent_is_in_charge() else queue.SimpleQueue()
