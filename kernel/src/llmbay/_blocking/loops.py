"""The background loop on which a blocking kernel's work runs.

There is one, unless code on it blocks: middleware or an async tool may make a blocking call, or
wait for a thread that does. Then a spare loop takes the work that the first cannot.
"""

from __future__ import annotations

import asyncio
import contextlib
import importlib.util
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from .._core.forks import reset_after_fork
from .jobs import Job, Loop, post
from .threads import gevent_is_in_charge, start_thread

_MOST_LOOPS = 16
_SHUTDOWN_PATIENCE = 2.0  # seconds


class _ThreadForEach(ThreadPoolExecutor):
    """A pool refuses work once the main thread has returned, and can fill up with waiting calls."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return start_thread(partial(fn, *args, **kwargs), "llmbay-worker")


class _Background:
    def __init__(self) -> None:
        if importlib.util.find_spec("uvloop") and not gevent_is_in_charge():
            import uvloop

            self.loop: Loop = uvloop.new_event_loop()
        else:
            self.loop = asyncio.SelectorEventLoop()
        self.loop.set_default_executor(_ThreadForEach())
        self._stopping = False
        self.stopped = start_thread(self._run, "llmbay-loop")

    def stop(self) -> None:
        self._stopping = True
        post(self.loop, self.loop.stop)

    def _run(self) -> None:
        loop = self.loop
        while not self._stopping:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # raised by somebody's task
                loop.run_forever()
        cleanup = loop.create_task(_clean_up())
        cleanup.add_done_callback(lambda _: loop.stop())
        while not cleanup.done():
            loop.run_forever()
        loop.close()


async def _clean_up() -> None:
    if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=_SHUTDOWN_PATIENCE / 2)
    await asyncio.get_running_loop().shutdown_asyncgens()


class Loops:
    def __init__(self) -> None:
        self.jobs: set[Job] = set()
        """Those in flight in this process."""
        self._backgrounds: list[_Background] = []
        self._lock = threading.RLock()
        self._closed = False
        reset_after_fork(self)

    def start(self, job: Job) -> None:
        job.on_end = self._ended
        self.jobs.add(job)
        try:
            if self._closed:
                raise RuntimeError("This kernel is closed. Make a new one.")
            self.offer_further(job)
        finally:
            if not job.offered_to:
                self._ended(job)

    def offer_further(self, job: Job) -> None:
        """Offer the job to the first loop that has not had it, and is not the caller's own."""
        here = asyncio._get_running_loop()
        for position in range(_MOST_LOOPS):
            if position == len(self._backgrounds):
                with self._lock:
                    if position == len(self._backgrounds):
                        self._backgrounds.append(_Background())
            loop = self._backgrounds[position].loop
            if loop is not here and loop not in job.offered_to:
                return job.offer(loop)

    def close(self) -> None:
        """Work in flight goes on, and the loops end with the last of it."""
        self._closed = True
        if not self.jobs:
            for background in self._stop():
                if background.loop is not asyncio._get_running_loop():
                    with contextlib.suppress(TimeoutError):
                        background.stopped.result(_SHUTDOWN_PATIENCE)

    def after_fork(self) -> object:
        inherited = self._backgrounds, self.jobs
        self._backgrounds, self.jobs, self._lock = [], set(), threading.RLock()
        return inherited

    def _ended(self, job: Job) -> None:
        self.jobs.discard(job)
        if self._closed and not self.jobs:
            self._stop()

    def _stop(self) -> list[_Background]:
        backgrounds, self._backgrounds = self._backgrounds, []
        for background in backgrounds:
            background.stop()
        return backgrounds
