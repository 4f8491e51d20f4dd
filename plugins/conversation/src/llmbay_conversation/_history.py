"""Where a conversation stands: the journal's entries, applied one after another.

A running conversation and a resumed one get their state in this same way, so they cannot differ.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from llmbay import Message, Reply, Spent, ToolCall, ToolResult, Usage
from llmbay_llm_retry import Retried

from ._entries import (
    Asked,
    CallEnded,
    CallStarted,
    Entry,
    Failed,
    Prompted,
    Replied,
    RetrySpent,
    Selected,
    SystemSet,
    Undone,
)

_CUT_MARK = "\n[This answer was interrupted here.]"


class Totals(msgspec.Struct, frozen=True):
    """Sums over the attempts that a server finished. One unknown term makes its sum None."""

    steps: int = 0
    usage: Usage | None = Usage(0, 0)
    cost: float | None = 0.0
    """In US dollars."""


@dataclass
class OpenCalls:
    """The calls of one reply, some of which have no result yet. Keys are positions in `calls`."""

    step: int
    calls: list[ToolCall]
    started: dict[int, str] = field(default_factory=dict)
    """The idempotency key of each call that began to run."""
    results: dict[int, ToolResult] = field(default_factory=dict)

    def messages(self) -> list[Message]:
        return [Message("tool", (self.results[position],)) for position in sorted(self.results)]


class _BeforeTurn(NamedTuple):
    messages: int
    sent: int
    answer: Reply | None
    cut: Message | None


class History:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.sent: list[Message] = []
        """`messages` as a model gets them, which differs in what was interrupted."""
        self.turn = 0
        self.selected = Selected(None, None)
        self.system: Message | None = None
        self.open_calls: OpenCalls | None = None
        self.answer: Reply | None = None
        """The reply that finished the latest turn."""
        self.retries: dict[str, Retried] = {}
        """The budgets of the step that comes next."""
        self.totals = Totals()
        self.reserved = 0.0
        """The estimated cost of the requests that never reported their own."""
        self._in_flight = 0.0
        self._cut: Message | None = None
        self._turns: list[_BeforeTurn] = []

    @property
    def step(self) -> int:
        """The step that comes next. It keeps its number until it has a reply."""
        return self.totals.steps + 1

    def apply(self, entry: Entry) -> None:
        match entry:
            case Asked():
                self._in_flight = entry.reserved
                self.reserved += entry.reserved
            case Replied():
                self._replied(entry)
            case Prompted():
                self._prompted(entry)
            case CallStarted() | CallEnded():
                self._call_advanced(entry)
            case Failed():
                self._failed(entry)
            case RetrySpent():
                self.retries[entry.retry.budget] = entry.retry
            case Selected():
                self.selected = entry
            case SystemSet():
                self.system = Message.system(entry.text) if entry.text else None
            case Undone():
                messages, sent, self.answer, self._cut = self._turns.pop()
                del self.messages[messages:], self.sent[sent:]
                self.turn, self.open_calls, self.retries = len(self._turns), None, {}

    def _add(self, messages: list[Message]) -> None:
        self.messages += messages
        self.sent += messages

    def _prompted(self, entry: Prompted) -> None:
        self._turns.append(_BeforeTurn(len(self.messages), len(self.sent), self.answer, self._cut))
        # Interrupted text reaches the model only with a new prompt, which may refer to it. A step
        # that is merely taken again must give a whole answer, and not the rest of one.
        if self._cut:
            self.sent.append(Message.assistant(self._cut.text + _CUT_MARK))
        self._add(entry.messages)
        self.turn, self.answer, self._cut, self.retries = entry.turn, None, None, {}

    def _replied(self, entry: Replied) -> None:
        self._release()
        self._bill(1, entry.reply.spent, entry.cost)
        self._add([entry.reply.message])
        self._cut, self.retries = None, {}
        if calls := entry.reply.tool_calls:
            self.open_calls = OpenCalls(entry.step, calls)
        else:
            self.answer = entry.reply

    def _failed(self, entry: Failed) -> None:
        self._release()
        self.reserved += entry.reserved
        self._bill(0, entry.spent, entry.cost)
        if entry.partial:
            self.messages.append(entry.partial)
            self._cut = entry.partial if entry.partial.text else self._cut

    def _call_advanced(self, entry: CallStarted | CallEnded) -> None:
        calls = self.open_calls
        # A thread may outlive an interrupt, and report after the model has been told otherwise.
        if not calls or calls.step != entry.step or entry.position in calls.results:
            return
        if isinstance(entry, CallStarted):
            calls.started[entry.position] = entry.idempotency_key
            return
        calls.results[entry.position] = entry.result
        if len(calls.results) == len(calls.calls):
            self._add(calls.messages())
            self.open_calls = None

    def _release(self) -> None:
        self.reserved -= self._in_flight
        self._in_flight = 0

    def _bill(self, steps: int, spent: tuple[Spent, ...], cost: float | None) -> None:
        before, usage = self.totals, self.totals.usage
        for attempt in spent:
            usage = usage and attempt.usage and usage + attempt.usage
        self.totals = Totals(
            before.steps + steps,
            usage,
            None if before.cost is None or cost is None else before.cost + cost,
        )
