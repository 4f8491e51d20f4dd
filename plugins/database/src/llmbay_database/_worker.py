"""Do blocking work for async code, in the order in which it was asked for."""

import asyncio
import contextlib
import queue
from collections.abc import Callable
from typing import Any

from llmbay import start_thread


class Worker:
    """One thread, until `stop`. It does not outlast a fork.

    Unlike an executor, it does its work even if the waiter is cancelled. So a write that records
    an interrupt is never dropped, and closing a connection comes after all that was to be written.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]
        self._jobs = queue.SimpleQueue()
        self._stopped = False
        start_thread(self._serve, "llmbay-database", may_be_green=True)

    def run[T](self, work: Callable[[], T]) -> asyncio.Future[T]:
        """Queue the work at once. To do without its outcome, cancel the future."""
        if self._stopped:
            raise RuntimeError("This worker has been stopped.")
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put((work, outcome))
        return outcome

    def stop(self) -> None:
        """End the thread, once it has done what is queued."""
        self._stopped = True
        self._jobs.put(None)

    def _serve(self) -> None:
        for work, outcome in iter(self._jobs.get, None):
            value, error = None, None
            try:
                value = work()
            except Exception as raised:
                error = raised
            with contextlib.suppress(RuntimeError):  # the loop has closed
                outcome.get_loop().call_soon_threadsafe(_settle, outcome, value, error)


def _settle(outcome: asyncio.Future[Any], value: object, error: Exception | None) -> None:
    if outcome.cancelled():
        return
    if error:
        outcome.set_exception(error)
    else:
        outcome.set_result(value)
