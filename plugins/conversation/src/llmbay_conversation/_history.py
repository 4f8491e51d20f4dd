"""Where a conversation stands: the journal's entries, applied one after another.

A running conversation and a resumed one get their state in this same way, so they cannot differ.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from llmbay import Message, Reply, ToolCall, ToolResult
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
from ._totals import Bill

_CUT_MARK = "\n[This answer was interrupted here.]"
_TOO_BIG = ("context_overflow", "too_large")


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
    replied: bool
    too_big: bool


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
        self.replied = False
        """The latest turn has had a reply, if only one that calls tools."""
        self.too_big = False
        """The latest prompt has had no reply, and was last refused for its size."""
        self.retries: dict[str, Retried] = {}
        """The budgets of the step that comes next."""
        self.bill = Bill()
        self.reserved = 0.0
        """The estimated cost of the requests that never reported their own."""
        self._in_flight = 0.0
        self._cut: Message | None = None
        self._turns: list[_BeforeTurn] = []

    @property
    def step(self) -> int:
        """The step that comes next. It keeps its number until it has a reply."""
        return self.bill.steps + 1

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
                messages, sent, self.answer, self._cut, self.replied, self.too_big = (
                    self._turns.pop()
                )
                del self.messages[messages:], self.sent[sent:]
                self.turn, self.open_calls, self.retries = len(self._turns), None, {}

    def _add(self, messages: list[Message]) -> None:
        self.messages += messages
        self.sent += messages

    def _prompted(self, entry: Prompted) -> None:
        self._turns.append(
            _BeforeTurn(
                len(self.messages),
                len(self.sent),
                self.answer,
                self._cut,
                self.replied,
                self.too_big,
            )
        )
        # Interrupted text reaches the model only with a new prompt, which may refer to it. A step
        # that is merely taken again must give a whole answer, and not the rest of one.
        if self._cut:
            self.sent.append(Message.assistant(self._cut.text + _CUT_MARK))
        self._add(entry.messages)
        self.turn, self.answer, self._cut, self.retries = entry.turn, None, None, {}
        self.replied = self.too_big = False

    def _replied(self, entry: Replied) -> None:
        self._release()
        self.bill.add(entry.charges, steps=1)
        self._add([entry.reply.message])
        self._cut, self.retries, self.replied, self.too_big = None, {}, True, False
        if calls := entry.reply.tool_calls:
            self.open_calls = OpenCalls(entry.step, calls)
        else:
            self.answer = entry.reply

    def _failed(self, entry: Failed) -> None:
        self._release()
        self.reserved += entry.reserved
        self.bill.add(entry.charges, steps=0)
        self.too_big = entry.code in _TOO_BIG and not (self.replied or entry.partial)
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
