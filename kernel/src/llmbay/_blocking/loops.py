"""The background loop on which a blocking kernel's work runs.

There is one, unless code on it blocks: middleware or an async tool may make a blocking call, or
wait for a thread that does. Then a spare loop takes the work that the first cannot.
"""

import asyncio
import contextlib
import importlib.util
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

lazy import uvloop

from .._core.forks import reset_after_fork
from .jobs import GLANCE, Job, Loop, post
from .threads import Mailbox, gevent_is_in_charge, new_mailbox, start_thread

_MOST_LOOPS = 16
_SHUTDOWN_PATIENCE = 2.0  # seconds


class _ThreadForEach(ThreadPoolExecutor):
    """A pool refuses work once the main thread has returned, and can fill up with waiting calls."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return start_thread(partial(fn, *args, **kwargs), "llmbay-worker", may_be_green=True)


class _GreenLoop(asyncio.SelectorEventLoop):
    """Under gevent a worker is a greenlet on this thread, for which asyncio wakes no loop."""

    def __init__(self) -> None:
        self._current_greenlet = sys.modules["gevent"].getcurrent
        self._own_greenlet = self._current_greenlet()
        super().__init__()

    def call_soon[*Ts](
        self, callback: Callable[[*Ts], object], *args: *Ts, context: Any = None
    ) -> asyncio.Handle:
        if self._current_greenlet() is self._own_greenlet:
            return super().call_soon(callback, *args, context=context)
        return self.call_soon_threadsafe(callback, *args, context=context)


def _new_loop() -> Loop:
    if gevent_is_in_charge():
        return _GreenLoop()
    if not importlib.util.find_spec("uvloop"):
        return asyncio.SelectorEventLoop()
    return uvloop.new_event_loop()


class _Background:
    loop: Loop

    def __init__(self) -> None:
        self._stopping, made = False, new_mailbox()
        self.stopped = start_thread(partial(self._run, made), "llmbay-loop")
        while not (hasattr(self, "loop") or self.stopped.done()):
            with contextlib.suppress(queue.Empty):
                made.get(True, GLANCE)
        if not hasattr(self, "loop"):
            self.stopped.result()  # which raises why

    def stop(self) -> None:
        self._stopping = True
        post(self.loop, self.loop.stop)

    def _run(self, made: Mailbox) -> None:
        loop = _new_loop()  # here, because gevent ties it to the thread that makes it
        loop.set_default_executor(_ThreadForEach())
        self.loop = loop
        made.put(None)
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
        self._jobs: set[Job] = set()
        self._backgrounds: list[_Background] = []
        self._lock = threading.RLock()
        self._closed = False
        reset_after_fork(self)

    def start(self, job: Job) -> None:
        job.on_end = self._ended
        self._jobs.add(job)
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
        if not self._jobs:
            for background in self._stop():
                if background.loop is not asyncio._get_running_loop():
                    with contextlib.suppress(TimeoutError):
                        background.stopped.result(_SHUTDOWN_PATIENCE)

    def after_fork(self) -> object:
        inherited = self._backgrounds, self._jobs
        self._backgrounds, self._jobs, self._lock = [], set(), threading.RLock()
        return inherited

    def _ended(self, job: Job) -> None:
        self._jobs.discard(job)
        if self._closed and not self._jobs:
            self._stop()

    def _stop(self) -> list[_Background]:
        backgrounds, self._backgrounds = self._backgrounds, []
        for background in backgrounds:
            background.stop()
        return backgrounds
