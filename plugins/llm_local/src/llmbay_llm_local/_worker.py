"""Run calls one after another on a thread of their own, and hand their events to any loop."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import wait
from typing import TYPE_CHECKING, TypeVar

from llmbay import Call, Event, Finish, LLMError, start_thread

if TYPE_CHECKING:
    from ._model import ChatModel

T = TypeVar("T")
_THREAD_NAME = "llmbay-local"
_CHECK_EVERY = 0.05  # seconds


class Cancelled(BaseException):
    """Stops a job. It is not an Exception, so that no library's fallback catches it."""


def _program_is_exiting() -> bool:
    """Whether only workers keep it alive, for streams that nobody is left to read."""
    threads = (thread for thread in threading.enumerate() if thread.name != _THREAD_NAME)
    return not any(thread.is_alive() and not thread.daemon for thread in threads)


class Job:
    """One call, as the worker's thread sees it."""

    def __init__(self, call: Call) -> None:
        self.call, self.cancelled = call, False
        self.events: asyncio.Queue[Event | Exception] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()

    def raise_if_cancelled(self) -> None:
        if self.cancelled or _program_is_exiting():
            raise Cancelled

    def emit(self, event: Event | Exception) -> None:
        try:
            self._loop.call_soon_threadsafe(self.events.put_nowait, event)
        except RuntimeError:  # The caller's loop has closed.
            self.cancelled = True

    def wait_for(self, download: Callable[[], T]) -> T:
        """A download cannot be interrupted, so it gets a thread that can be left behind."""
        result = start_thread(download, "llmbay-download")
        while not wait([result], _CHECK_EVERY).done:
            self.raise_if_cancelled()
        return result.result()


class Worker:
    """Runs a thread while there are jobs. A daemon thread inside torch would crash the exit."""

    def __init__(self) -> None:
        self._jobs: deque[Job] = deque()
        self._models: dict[str, ChatModel] = {}
        self._lock = threading.Lock()

    async def stream(self, call: Call) -> AsyncIterator[Event]:
        job = Job(call)
        with self._lock:
            self._jobs.append(job)
            if len(self._jobs) == 1:
                threading.Thread(target=self._work, name=_THREAD_NAME, daemon=False).start()
        try:
            while True:
                if isinstance(event := await job.events.get(), Exception):
                    raise event
                yield event
                if isinstance(event, Finish):
                    return
        finally:
            job.cancelled = True

    def close(self) -> None:
        """Frees the models, once a call in flight has finished."""
        self._models = {}

    def _work(self) -> None:
        while True:
            job = self._jobs[0]
            try:
                job.raise_if_cancelled()
                _answer(job, self._models)
            except Cancelled:
                pass
            except Exception as error:
                job.emit(error)
            with self._lock:
                self._jobs.popleft()
                if not self._jobs:
                    return


def _answer(job: Job, models: dict[str, ChatModel]) -> None:
    """`models` holds the latest model of each route."""
    route, model = job.call.route.name, job.call.request.model
    if route not in models:  # Say so before the imports, which take seconds.
        message = f"Loading {model}, and downloading it if need be."
        job.call.host.record("loading", message, model=model)
    try:
        from ._generation import generate
        from ._model import ChatModel, ModelChoice
    except ImportError as error:
        raise LLMError(
            f"Local models need torch and transformers ({error}). "
            'Run `pip install ".[local]"` in your llmbay clone.',
            code="unsupported",
        ) from error
    choice = ModelChoice.of(job.call)
    if route not in models or models[route].choice != choice:
        models[route] = ChatModel(choice, job)
    generate(models[route], job)
