"""The idle and no-progress limits of one exchange.

One timer serves the whole stream, since a timeout for each read would cost as much as the read.
It interrupts only a wait for the server, never the consumer who is holding a delta.
"""

import asyncio
from time import monotonic

from llmbay import LLMError

from ._settings import Timeouts

_SECOND_LOOK = 0.05  # seconds


class Watchdog:
    __slots__ = (
        "_heard",
        "_interrupted",
        "_limit",
        "_loop",
        "_origin",
        "_overdue",
        "_progressed",
        "_timeouts",
        "_timer",
        "awaits_body",
        "waiter",
    )

    def __init__(self, timeouts: Timeouts, origin: str | None) -> None:
        self._timeouts, self._origin = timeouts, origin
        self._loop = asyncio.get_running_loop()
        self._overdue: float | None = None
        self._interrupted: asyncio.Task[object] | None = None
        self._limit = "idle"
        self.waiter: asyncio.Task[object] | None = None
        """The task that is waiting for the server. Set it to None when something arrives."""
        self.awaits_body = False
        """A server is silent until its one body is ready, so meanwhile it is not idle."""

    @property
    def ran_out(self) -> bool:
        return self._interrupted is not None

    def wait(self, progressed: bool) -> None:
        self._heard = monotonic()
        if progressed:
            self._progressed = self._heard
        self.waiter = asyncio.current_task(self._loop)

    def _look_in(self, seconds: float) -> None:
        self._timer = self._loop.call_later(seconds, self._look)

    def _look(self) -> None:
        idle, no_progress = self._timeouts.idle, self._timeouts.no_progress
        if self.awaits_body:
            self._heard = monotonic()
        due, self._limit = min(
            (self._heard + idle, "idle"), (self._progressed + no_progress, "no_progress")
        )
        if self.waiter is None:
            self._look_in(min(idle, no_progress))
        elif (left := due - monotonic()) > 0:
            self._look_in(left)
        elif self._overdue != due:
            # The loop itself may have been paused or busy, with the data already here.
            self._overdue = due
            self._look_in(_SECOND_LOOK)
        else:
            self._interrupted = self.waiter
            self.waiter.cancel()

    def start(self) -> None:
        self.wait(progressed=True)
        self._look_in(min(self._timeouts.idle, self._timeouts.no_progress))

    def stop(self, error: BaseException | None) -> BaseException | None:
        """What the exchange ended with: `error`, unless that is only this timer's interruption."""
        self._timer.cancel()
        is_ours = self._interrupted and self._interrupted.uncancel() == 0
        if not (is_ours and isinstance(error, asyncio.CancelledError)):
            return error
        sent = "nothing" if self._limit == "idle" else "only keep-alives"
        sent = "no answer" if self.awaits_body else sent
        return LLMError(
            f"{self._origin} sent {sent} for {getattr(self._timeouts, self._limit):g} s. "
            f"If the model needs longer, raise timeouts.{self._limit} on the route.",
            code="timeout",
        )
