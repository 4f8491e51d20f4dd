"""Run calls one after another on a thread of their own, and hand their events to any loop."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from llmbay import Call, Event, Finish, LLMError

from ._job import THREAD_NAME, Cancelled, Job

if TYPE_CHECKING:
    from ._model import ChatModel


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
                threading.Thread(target=self._work, name=THREAD_NAME, daemon=False).start()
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
