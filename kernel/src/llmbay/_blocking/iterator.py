"""Wait for async work, or read an async generator, from code that blocks."""

import asyncio
import contextlib
import contextvars
import os
import queue
import sys
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, NoReturn, Self

from .jobs import END, GLANCE, Errand, Job
from .loops import Loops

_READ_AHEAD = 256  # items; bounds memory when a burst meets a slow reader
# Seconds. A signal ends the main thread's wait by itself, except on Windows.
_LONGEST_GLANCE = GLANCE if sys.platform == "win32" else 5.0
_STALLED_AFTER = 10  # glances in which no loop has taken up the job
# Seconds to wait for a cancelled job's clean-up. The wait is bounded, because a signal handler or
# the garbage collector may be running while its thread holds a lock that the clean-up needs.
_PATIENCE_ON_CLOSE, _PATIENCE_IN_HASTE = 10.0, 1.0


class BlockingIterator[T]:
    """Work that starts at the first `next`. Closing, dropping or interrupting this cancels it."""

    def __init__(self, work: Callable[[Job], Awaitable[Any]], loops: Loops, owner: object) -> None:
        """`owner` is kept alive, since a kernel that nobody refers to closes itself."""
        self._unstarted = [(work, contextvars.copy_context())]
        self._loops, self._owner = loops, owner
        self._job: Job | None = None
        self._closed = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            job, glances, pause = self._job or self._start(), 0, GLANCE
            while job and not self._closed:
                try:
                    item = job.mail.get(True, pause)
                except queue.Empty:
                    self._look_after(job, glances := glances + 1)
                    if job.loop:  # Waking often would add up over a long wait.
                        pause = min(4 * pause, _LONGEST_GLANCE)
                    continue
                if type(item) is not Errand:
                    return item  # type: ignore[no-any-return]  # a cast would cost a call
                if item is END:
                    self._end(job)
                item.run()
        except BaseException:
            self._close(_PATIENCE_IN_HASTE)
            raise
        raise StopIteration

    def result(self) -> Any:
        """What the work returned."""
        for _ in self:
            pass
        assert self._job
        result, self._job.result = self._job.result, None
        return result

    def close(self) -> None:
        """Any thread, or a signal handler, may call this."""
        self._close(_PATIENCE_ON_CLOSE)

    def _start(self) -> Job | None:
        if self._unstarted:
            job = self._job = Job(*self._unstarted.pop())
            # Not `__del__`, which would run after every call, and swallow any exception that a
            # signal handler raised just then. The job lets go of this when it ends.
            job.caller = weakref.ref(self, lambda _: _cancel(job, _PATIENCE_IN_HASTE))
            self._loops.start(job)
        return self._job

    def _look_after(self, job: Job, glances: int) -> None:
        if job.process != os.getpid():
            raise RuntimeError("This was begun before a fork, and belongs to the parent process.")
        if job.loop is None and glances % _STALLED_AFTER == 0:
            self._loops.offer_further(job)

    def _end(self, job: Job) -> NoReturn:
        error, job.error = job.error, None
        try:
            raise error or StopIteration
        finally:
            del error  # or it would keep itself, and the caller's frames, alive

    def _close(self, patience: float) -> None:
        self._closed = True
        self._unstarted.clear()
        if self._job:
            _cancel(self._job, patience)


def _cancel(job: Job, patience: float) -> None:
    if job.offered_to and not job.ended and job.process == os.getpid() and not sys.is_finalizing():
        job.cancel()
        if asyncio._get_running_loop() not in job.offered_to:
            job.wait_for_end(patience)


async def send_all[T](source: AsyncGenerator[T], read_past: Callable[[T], bool], job: Job) -> None:
    """Mail each item. After one that is not to be read past, wait until the next is asked for."""
    put, waiting = job.mail.put, job.mail.qsize
    async with contextlib.aclosing(source):
        async for item in source:
            put(item)
            if not read_past(item) or waiting() >= _READ_AHEAD:
                await job.ask_caller(lambda: None)
