"""Run calls one after another on a thread of their own, and hand their events to any loop."""

import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any

from llmbay import Call, Embeddings, Event, Finish, LLMError, Request

from ._job import THREAD_NAME, Cancelled, Job
lazy from ._embedding import EmbeddingModel
lazy from ._generation import generate
lazy from ._model import ChatModel, ModelChoice


class Worker:
    """Runs a thread while there are jobs. A daemon thread inside torch would crash the exit."""

    def __init__(self) -> None:
        self._jobs: deque[Job] = deque()
        self._models: dict[tuple[str, type], Any] = {}
        self._lock = threading.Lock()

    async def stream(self, call: Call) -> AsyncIterator[Event | Embeddings]:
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
                if isinstance(event, (Finish, Embeddings)):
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


def _answer(job: Job, models: dict[tuple[str, type], Any]) -> None:
    """`models` holds each route's latest model for chat, and its latest for embeddings."""
    request = job.call.request
    place = job.call.route.name, type(request)
    if place not in models:  # Say so before the imports, which take seconds.
        message = f"Loading {request.model}, and downloading it if need be."
        job.call.host.record("loading", message, model=request.model)
    load: Callable[..., Any]
    answer: Callable[[Any, Job], None]
    try:  # Naming one of these imports it.
        if isinstance(request, Request):
            load, answer = ChatModel, generate
        else:
            load, answer = EmbeddingModel, EmbeddingModel.answer
    except ImportError as error:
        raise LLMError(
            f"Local models need torch, transformers and sentence-transformers ({error}). "
            'Run `pip install ".[local]"` in your llmbay clone.',
            code="unsupported",
        ) from error
    choice = ModelChoice.of(job.call)
    if place not in models or models[place].choice != choice:
        models[place] = load(choice, job)
    answer(models[place], job)
