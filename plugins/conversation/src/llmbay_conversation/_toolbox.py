"""Run the calls of one reply: in order, only when approved, and never twice."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

from llmbay import Event, LLMError, ToolCall

from ._approval import ApprovalNeeded, Approve, approval_needed, called, decided
from ._attempt import Attempt
from ._entries import CallWaiting
from ._events import ToolFinished, ToolStarted
from ._functions import Runnable
from ._history import OpenCalls
from ._journal import Journal
from ._results import UNKNOWN, not_run
from ._spending import Cap

_MOST_AT_ONCE = 32
_OUT_OF_ORDER = (
    "This call was not run, because an earlier one ran out of time and may still be at work."
)
_STILL_AT_WORK = "This call was not run, because this tool is still at work on an earlier one."


@dataclass
class Delegate:
    """The function of a tool that is a conversation. It takes its turn in the caller's journal."""

    take_turn: Callable[[Toolbox, str, Journal], Awaitable[str]]
    llmbay_idempotent = True  # it carries on from its own entries, and so repeats nothing

    def __call__(self, prompt: str) -> str:
        raise TypeError("Only a conversation can run a tool that as_tool() made.")


@dataclass
class Toolbox:
    """The tools of one run."""

    journal: Journal
    runnables: Mapping[str, Runnable]
    values: Mapping[str, object]
    approve: Approve | None
    concurrent: bool
    caps: tuple[Cap, ...]
    streamed: bool
    """A reader sets the pace, so any amount of time may pass between two writes."""
    tenant: str | None = None
    """A conversation that runs as one of these tools is on the same tenant's bill."""
    terms: tuple[object, ...] = ()
    """What the run's `context` holds for its tenant, such as a cap, which goes with the tenant."""

    def marks_for(self, step: int, calls: list[ToolCall]) -> list[CallWaiting]:
        """The entries that hold back those of a reply's calls that need a yes."""
        return [
            CallWaiting(step, position, call.name)
            for position, call in enumerate(calls)
            if not call.error
            and (runnable := self.runnables.get(call.name))
            and (self.approve or runnable.tool.needs_approval)
        ]

    async def run(self, calls: OpenCalls) -> AsyncGenerator[Event]:
        """Give every call a result. No tool runs until every approval has been answered."""
        positions = calls.unanswered()
        await self._get_approvals(calls)
        reasons = {
            p: self._why_not_run(calls, p) or self._why_not_now(calls.calls[p].name)
            for p in positions
        }
        if not all(reasons.values()):
            self._refuse_if_values_lack(calls)
        if refusals := [not_run(calls, p, reason) for p, reason in reasons.items() if reason]:
            await self.journal.append(*refusals)
        slots = asyncio.Semaphore(_MOST_AT_ONCE)
        for group in self._groups(calls, positions):
            cleared = [position for position in group if position not in calls.results]
            for position in cleared:
                yield ToolStarted(calls.calls[position])
            attempts = {position: self._attempt(calls, position) for position in cleared}
            running = {p: asyncio.create_task(each.run(slots)) for p, each in attempts.items()}
            try:
                for position in group:
                    error = await running[position] if position in running else None
                    yield ToolFinished(calls.calls[position], calls.results[position], error)
            except Exception as error:
                # Cancelled, the neighbours would be left with an unknown outcome.
                await asyncio.wait(running.values())
                if isinstance(error, ApprovalNeeded):
                    raise approval_needed(self.journal.history) from None  # with this one's ids
                raise
            finally:
                await _cancel(running.values())
            if any(each.ran_out_of_time for each in attempts.values()):
                later = [not_run(calls, p, _OUT_OF_ORDER) for p in calls.unanswered()]
                await self.journal.append(*later)

    async def _get_approvals(self, calls: OpenCalls) -> None:
        # The conversation that took the reply may have asked for less approval than this one.
        if marks := [
            mark
            for mark in self.marks_for(calls.step, calls.calls)
            if mark.position not in calls.held and not self._why_not_run(calls, mark.position)
        ]:
            await self.journal.append(*marks)
        waiting = [p for p in calls.unanswered() if calls.waits(p)]
        if not self.approve:
            if waiting:
                raise approval_needed(self.journal.history)
            return
        answers = []
        try:
            for position in waiting:
                if not self._why_not_run(calls, position):
                    verdict = await called(self.approve, calls.calls[position])
                    answers.append(decided(calls, position, verdict))
        finally:
            if answers:
                await self.journal.append(*answers)

    def _refuse_if_values_lack(self, calls: OpenCalls) -> None:
        """Without its value, a hidden parameter would take its default, such as another user."""
        for name in calls.value_names:
            if name not in self.values:
                raise LLMError(
                    f"The open calls were made with a value for {name!r}, which no journal keeps. "
                    f"To carry on, call run(values={{{name!r}: ...}}).",
                    code="invalid_request",
                )

    def _why_not_run(self, calls: OpenCalls, position: int) -> str | None:
        """Why the call is not to run, in words for the model."""
        call = calls.calls[position]
        if position in calls.results:
            return "This call has its result."
        if call.error:
            return call.error.message
        # A resumed conversation may have other tools than the one that took the call.
        if (runnable := self.runnables.get(call.name)) is None:
            return f"The tool {call.name!r} is no longer available."
        if position in calls.started and not runnable.is_idempotent:
            return UNKNOWN
        if (decision := calls.decisions.get(position)) and not decision.approved:
            return f"The user declined this call. {decision.reason}".strip()
        return None

    def _why_not_now(self, name: str) -> str | None:
        """Apart from `_why_not_run`, on which asking for a yes depends, as this can lapse."""
        thread = self.journal.overdue.get(name)
        may_overlap = self.concurrent or self.runnables[name].tool.concurrent
        return _STILL_AT_WORK if thread and not (thread.done() or may_overlap) else None

    def _groups(self, calls: OpenCalls, positions: list[int]) -> Iterator[list[int]]:
        """The positions in order, with neighbours that may overlap in one group."""

        def may_overlap(position: int) -> bool:
            if self.concurrent or position in calls.results:
                return True
            return self.runnables[calls.calls[position].name].tool.concurrent

        for overlapping, neighbours in groupby(positions, may_overlap):
            group = list(neighbours)
            yield from [group] if overlapping else [[position] for position in group]

    def _attempt(self, calls: OpenCalls, position: int) -> Attempt:
        runnable = self.runnables[calls.calls[position].name]
        function = runnable.function
        take_turn = partial(function.take_turn, self) if isinstance(function, Delegate) else None
        return Attempt(self.journal, calls, position, runnable, self.values, take_turn)


async def _cancel(tasks: Collection[asyncio.Task[Any]]) -> None:
    if unfinished := [task for task in tasks if task.cancel()]:
        await asyncio.wait(unfinished)
    for task in tasks:
        if not task.cancelled():
            task.exception()  # or asyncio would report it as never retrieved
