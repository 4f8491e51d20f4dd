"""One call as the worker's thread sees it: where its events go, and whether to stop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import wait

from llmbay import Call, Embeddings, Event, start_thread

THREAD_NAME = "llmbay-local"
_CHECK_EVERY = 0.05  # seconds


class Cancelled(BaseException):
    """Stops a job. It is not an Exception, so that no library's fallback catches it."""


def _program_is_exiting() -> bool:
    """Whether only workers keep it alive, for streams that nobody is left to read."""
    threads = (thread for thread in threading.enumerate() if thread.name != THREAD_NAME)
    return not any(thread.is_alive() and not thread.daemon for thread in threads)


class Job:
    def __init__(self, call: Call) -> None:
        self.call, self.cancelled = call, False
        self.events: asyncio.Queue[Event | Embeddings | Exception] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()

    def raise_if_cancelled(self) -> None:
        if self.cancelled or _program_is_exiting():
            raise Cancelled

    def emit(self, event: Event | Embeddings | Exception) -> None:
        try:
            self._loop.call_soon_threadsafe(self.events.put_nowait, event)
        except RuntimeError:  # The caller's loop has closed.
            self.cancelled = True

    def wait_for[T](self, download: Callable[[], T]) -> T:
        """A download cannot be interrupted, so it gets a thread that can be left behind."""
        result = start_thread(download, "llmbay-download")
        while not wait([result], _CHECK_EVERY).done:
            self.raise_if_cancelled()
        return result.result()
