"""One piece of async work on a background loop, and the mail that it sends to its caller.

All of a job's state changes on the loop. The caller only sets a flag, posts callbacks and takes
mail, so an exception from a signal handler can strike it anywhere and leave nothing half done.
"""

import asyncio
import contextlib
import contextvars
import math
import os
import queue
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from .threads import new_mailbox

Loop = asyncio.AbstractEventLoop
GLANCE = 0.1  # seconds; a signal that another thread took is handled only when a wait ends
_current: contextvars.ContextVar[Job] = contextvars.ContextVar("llmbay_job")


class Errand:
    """Mail that asks the caller to run a function. With none, it says that the job has ended."""

    def __init__(self, function: Callable[[], object] | None) -> None:
        self.function = function
        if function:
            self.answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    def run(self) -> None:
        assert self.function
        if self.answer.done():  # the job was cancelled
            return
        outcome: tuple[object, Exception | None]
        try:
            outcome = self.function(), None
        except Exception as error:
            outcome = None, error
        post(self.answer.get_loop(), partial(self._settle, outcome))

    def _settle(self, outcome: object) -> None:
        if not self.answer.done():
            self.answer.set_result(outcome)


END = Errand(None)


class Job:
    def __init__(self, work: Callable[[Job], Awaitable[Any]], context: contextvars.Context) -> None:
        self.mail, self._end_mail = new_mailbox(), new_mailbox()
        self.offered_to: list[Loop] = []
        self.loop: Loop | None = None
        self.cancelled = self.ended = False
        self.process = os.getpid()
        self.caller: object = None
        self.result: Any = None
        self.error: BaseException | None = None
        self.on_end: Callable[[Job], object] = lambda job: None
        self._unclaimed = [(work, context)]
        self._task: asyncio.Task[None] | None = None
        self._interruptible, self._give_up = False, math.inf

    def offer(self, loop: Loop) -> None:
        """Of the loops that it is offered to, the first to find the time runs it."""
        self.offered_to.append(loop)
        loop.call_soon_threadsafe(self._claim, loop)

    def cancel(self) -> None:
        self.cancelled = True
        for loop in self.offered_to:
            post(loop, partial(self._stop, loop))

    def wait_for_end(self, seconds: float) -> None:
        """Waits do not add up: the earliest limit that was ever given holds."""
        self._give_up = min(self._give_up, time.monotonic() + seconds)
        while not self.ended and time.monotonic() < self._give_up:
            with contextlib.suppress(queue.Empty):
                self._end_mail.get(True, GLANCE)

    async def ask_caller[T](self, function: Callable[[], T]) -> T:
        """Have the caller run `function`, once it has taken all the mail before this."""
        self.mail.put(errand := Errand(function))
        result, error = await errand.answer
        if error:
            raise error
        value: T = result
        return value

    def _claim(self, loop: Loop) -> None:
        with contextlib.suppress(IndexError):
            work, context = self._unclaimed.pop()
            self.loop, self._task = loop, loop.create_task(self._run(work), context=context)

    def _stop(self, loop: Loop) -> None:
        self._claim(loop)
        if loop is self.loop and self._task and self._interruptible:
            self._interruptible = False  # a second cancellation would cut the clean-up short
            self._task.cancel()

    async def _run(self, work: Callable[[Job], Awaitable[Any]]) -> None:
        _current.set(self)
        try:
            if not self.cancelled:
                self._interruptible = True
                self.result = await work(self)
        except BaseException as error:
            self.error = None if self.cancelled else error
        del work
        self.ended, self._task, self.caller = True, None, None
        self.on_end(self)
        self.mail.put(END)
        self._end_mail.put(END)


async def on_callers_thread[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call a user's function on the thread that waits for this work, where it stalls nobody else.

    For an async caller that thread is the present one.
    """
    job = _current.get(None)
    if job is None or job.ended or job.loop is not asyncio.get_running_loop():
        return function(*arguments)
    return await job.ask_caller(partial(function, *arguments))


def post(loop: Loop, callback: Callable[[], object]) -> None:
    with contextlib.suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(callback)
