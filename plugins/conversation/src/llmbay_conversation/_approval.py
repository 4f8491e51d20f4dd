"""Calls that wait for a yes. The wait and the answer are in the journal, so both outlast a process.

A call that has once been marked as waiting runs only after a yes, whoever carries the turn on.
"""

import inspect
from collections.abc import Awaitable, Callable

import msgspec

from llmbay import LLMError, ToolCall, on_callers_thread, valid_unicode

from ._entries import CallDecided, Entry, Nested
from ._history import History, OpenCalls

Approve = Callable[[ToolCall], bool | str | Awaitable[bool | str]]


class WaitingCall(msgspec.Struct, frozen=True):
    """A tool call that waits for a yes."""

    id: str
    """Names this call for good. A model may use `call.id` again, for another call."""
    call: ToolCall


class ApprovalNeeded(LLMError):
    """The turn has stopped at calls that nobody has approved or declined yet."""

    waiting: tuple[WaitingCall, ...] = ()


async def called[A, T](callback: Callable[[A], T | Awaitable[T]], argument: A) -> T:
    """What a callback returns, be it sync or async. A sync one may block, as on a person."""
    value = await on_callers_thread(callback, argument)
    return await value if inspect.isawaitable(value) else value


def waiting_in(history: History) -> list[WaitingCall]:
    """The calls that wait, those of conversations that run as tools included."""
    found: list[WaitingCall] = []
    if calls := history.open_calls:
        for position in calls.unanswered():
            place = f"{calls.step}.{position}"
            if calls.waits(position):
                found.append(WaitingCall(place, calls.calls[position]))
            elif inner := calls.nested.get(position):
                found += [WaitingCall(f"{place}-{w.id}", w.call) for w in waiting_in(inner)]
    return found


def approval_needed(history: History) -> ApprovalNeeded:
    waiting = tuple(waiting_in(history))
    names = ", ".join(dict.fromkeys(each.call.name for each in waiting))
    error = ApprovalNeeded(
        f"The turn waits for approval of {names}. Answer each call in `waiting` with approve() or "
        "decline() and call run(), or open the conversation with approve=.",
        code="invalid_request",
    )
    error.waiting = waiting
    return error


def decided(calls: OpenCalls, position: int, verdict: object) -> CallDecided:
    """Only `True` approves, and a string is the reason for a no."""
    reason = valid_unicode(verdict) if isinstance(verdict, str) else ""
    return CallDecided(calls.step, position, calls.calls[position].name, verdict is True, reason)


def decision_on(history: History, call_id: str, verdict: bool | str) -> Entry:
    """The entry that answers the waiting call with this id."""
    if call_id not in [each.id for each in waiting_in(history)]:
        raise LLMError(
            f"No call with the id {call_id!r:.60} is waiting. It may have been answered, or "
            "overtaken by a new prompt. Take an id from `waiting`.",
            code="invalid_request",
        )
    calls = history.open_calls
    assert calls
    place, _, inner_id = call_id.partition("-")
    position = int(place.partition(".")[2])
    if inner_id:
        return Nested(calls.step, position, decision_on(calls.nested[position], inner_id, verdict))
    return decided(calls, position, verdict)
