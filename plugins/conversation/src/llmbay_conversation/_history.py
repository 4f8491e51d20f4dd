"""Where a conversation stands: the journal's entries, applied one after another.

A running conversation and a resumed one get their state in this same way, so they cannot differ.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from llmbay import Message, Reply, ToolCall, ToolResult
from llmbay_llm_retry import Retried
from llmbay_tokens import Charge

from ._entries import (
    Asked,
    CallDecided,
    CallEnded,
    CallStarted,
    CallWaiting,
    Entry,
    Failed,
    MediaLeftOut,
    Nested,
    Prompted,
    Replied,
    RetrySpent,
    Selected,
    Summarized,
    SystemSet,
    Undone,
)
from ._media import refused_from, without_media
from ._totals import Bill

_CUT_MARK = "\n[This answer was interrupted here.]"
_TOO_BIG = ("context_overflow", "too_large")


@dataclass
class OpenCalls:
    """The calls of one reply, some of which have no result yet. Keys are positions in `calls`."""

    step: int
    calls: list[ToolCall]
    value_names: tuple[str, ...]
    started: dict[int, str] = field(default_factory=dict)
    """The idempotency key of each call that began to run."""
    results: dict[int, ToolResult] = field(default_factory=dict)
    held: set[int] = field(default_factory=set)
    """The calls that need a yes."""
    decisions: dict[int, CallDecided] = field(default_factory=dict)
    nested: dict[int, History] = field(default_factory=dict)
    """The history of each call whose tool is a conversation."""

    def unanswered(self) -> list[int]:
        return [position for position in range(len(self.calls)) if position not in self.results]

    def waits(self, position: int) -> bool:
        return position in self.held and position not in self.decisions

    def messages(self) -> list[Message]:
        return [Message("tool", (self.results[position],)) for position in sorted(self.results)]


class _BeforeTurn(NamedTuple):
    messages: int
    sent: int
    answer: Reply | None
    cut: Message | None
    replied: bool
    too_big: bool
    imported: bool
    imported_with_prompt: int


class History:
    def __init__(self, outer: History | None = None) -> None:
        """`outer` is the conversation that runs this one as a tool, and pays for it."""
        self._payers: list[History] = [outer, *outer._payers] if outer else []
        self.messages: list[Message] = []
        self.sent: list[Message] = []
        """`messages` as a model gets them, which differs in what was interrupted."""
        self.entries = self.turn = 0
        self.selected = Selected(None, None)
        self.system: Message | None = None
        self.open_calls: OpenCalls | None = None
        self.answer: Reply | None = None
        """The reply that finished the latest turn."""
        self.replied = False
        """The latest turn has had a reply, if only one that calls tools."""
        self.too_big = False
        """The latest prompt has had no reply, and was last refused for its size."""
        self.imported = False
        """The latest turn was taken elsewhere, so there is nothing to carry on."""
        self.imported_with_prompt = 0
        self.refused_media_from: int | None = None
        """The last request was refused, perhaps for the media from this place in `sent` on."""
        self.summaries: dict[str, str] = {}
        self.retries: dict[str, Retried] = {}
        """The budgets of the step that comes next."""
        self.bill = Bill()
        self.reserved = 0.0
        """The estimated cost of the requests that never reported their own."""
        self.in_flight: Asked | None = None
        """The request that has neither a reply nor a failure yet."""
        self._accepted = 0
        """How many messages of `sent` a server has replied to."""
        self._cut: Message | None = None
        self._turns: list[_BeforeTurn] = []

    @property
    def step(self) -> int:
        """The step that comes next. It keeps its number until it has a reply."""
        return self.bill.steps + 1

    def to_send(self) -> tuple[Message, ...]:
        return (self.system, *self.sent) if self.system else tuple(self.sent)

    def apply(self, entry: Entry) -> None:
        self.entries += 1
        match entry:
            case Asked():
                self.in_flight = entry
                self._spend((), entry.reserved)
            case Replied():
                self._replied(entry)
            case Prompted():
                self._prompted(entry)
            case CallStarted() | CallEnded() | CallWaiting() | CallDecided() | Nested():
                self._call_advanced(entry)
            case Failed():
                self._failed(entry)
            case RetrySpent():
                self.retries[entry.retry.budget] = entry.retry
            case Selected():
                self.selected, self.refused_media_from = entry, None  # another model may take them
            case SystemSet():
                self.system = Message.system(entry.text) if entry.text else None
            case Undone():
                self._undone()
            case MediaLeftOut():
                self.sent[entry.start :] = map(without_media, self.sent[entry.start :])
            case Summarized():
                self.summaries[entry.key] = entry.text

    def _undone(self) -> None:
        before = self._turns.pop()
        del self.messages[before.messages :], self.sent[before.sent :]
        self.answer, self._cut, self.replied = before.answer, before.cut, before.replied
        self.too_big, self.imported = before.too_big, before.imported
        self.imported_with_prompt = before.imported_with_prompt
        self.turn, self.open_calls, self.retries = len(self._turns), None, {}
        self._accepted, self.refused_media_from = min(self._accepted, before.sent), None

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
                self.imported,
                self.imported_with_prompt,
            )
        )
        # Interrupted text reaches the model only with a new prompt, which may refer to it. A step
        # that is merely taken again must give a whole answer, and not the rest of one.
        if self._cut:
            self.sent.append(Message.assistant(self._cut.text + _CUT_MARK))
        self._add(entry.messages)
        self.turn, self.answer, self._cut, self.retries = entry.turn, None, None, {}
        self.replied = self.too_big = False
        self.imported, self.imported_with_prompt = entry.imported, entry.imported_with
        self.refused_media_from = None

    def _replied(self, entry: Replied) -> None:
        self._end_request(entry.charges, 0)
        self.bill.steps += 1
        self._add([entry.reply.message])
        self._accepted, self.refused_media_from = len(self.sent), None
        self._cut, self.retries, self.replied, self.too_big = None, {}, True, False
        if calls := entry.reply.tool_calls:
            self.open_calls = OpenCalls(entry.step, calls, entry.value_names)
        else:
            self.answer = entry.reply

    def _failed(self, entry: Failed) -> None:
        self._end_request(entry.charges, entry.reserved)
        self.refused_media_from = refused_from(self.sent, self._accepted, entry)
        self.too_big = entry.code in _TOO_BIG and not (self.replied or entry.partial)
        if entry.partial:
            self.messages.append(entry.partial)
            self._cut = entry.partial if entry.partial.text else self._cut

    def _call_advanced(
        self, entry: CallStarted | CallEnded | CallWaiting | CallDecided | Nested
    ) -> None:
        calls, position = self.open_calls, entry.position
        # A thread may outlive an interrupt, and report after the model has been told otherwise.
        if not calls or calls.step != entry.step or position in calls.results:
            return
        match entry:
            case CallStarted():
                calls.started[position] = entry.idempotency_key
            case CallEnded():
                calls.results[position] = entry.result
                if len(calls.results) == len(calls.calls):
                    self._add(calls.messages())
                    self.open_calls = None
            case CallWaiting():
                calls.held.add(position)
            case CallDecided():
                calls.decisions.setdefault(position, entry)  # the first answer stands
            case Nested():
                calls.nested.setdefault(position, History(self)).apply(entry.entry)

    def _end_request(self, charges: tuple[Charge, ...], unreported: float) -> None:
        self._spend(charges, unreported - (self.in_flight.reserved if self.in_flight else 0))
        self.in_flight = None

    def _spend(self, charges: tuple[Charge, ...], reserved: float) -> None:
        for history in (self, *self._payers):
            history.bill.add(charges)
            history.reserved += reserved
