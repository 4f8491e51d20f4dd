"""Carry out a plan: build the shorter history, mark every cut in it, and say what was cut."""

from itertools import groupby
from typing import Literal

import msgspec

from llmbay import LLMError, Message, Request

from .._counting.corrections import Correction
from .._counting.counter import Counter
from .budget import Fitting, Window
from .plan import Plan
from .shorten import shorten

_DROPPED = "[... {:,} earlier messages cut to fit the context window ...]"
_SUMMARY = "\nA summary of what was cut:\n"
_LONGEST_SUMMARY = 2000  # tokens


class Cut(msgspec.Struct, frozen=True):
    """One thing that fitting did to a history."""

    action: Literal["shortened", "dropped", "summarized"]
    positions: range
    """The positions of the messages in the history that was given."""
    tokens: int
    """About how many tokens were taken out."""


class Fitted(msgspec.Struct, frozen=True):
    """A history that fits, and what was cut from it."""

    messages: list[Message]
    tokens: int
    """The input tokens of `messages` and the tools."""
    budget: int
    max_tokens: int | None
    """The max_tokens to send, so that input and output together stay inside the window."""
    cuts: list[Cut]

    def __str__(self) -> str:
        totals: dict[str, int] = {}
        for cut in self.cuts:
            totals[cut.action] = totals.get(cut.action, 0) + len(cut.positions)
        done = ", ".join(f"{number:,} {action}" for action, number in totals.items())
        return f"{self.tokens:,} of {self.budget:,} tokens; messages cut: {done or 'none'}"


class Cutter:
    """Cuts one history. It plans at once, so that an overflow is raised before any summary."""

    def __init__(
        self,
        request: Request,
        fitting: Fitting,
        window: Window,
        budget: int,
        counter: Counter,
        correction: Correction,
    ) -> None:
        self.request, self.window, self.counter = request, window, counter
        self._fitting, self._budget, self._correction = fitting, budget, correction
        self.room = room = correction.undo(budget)
        """The budget in the counter's own tokens."""
        self.summary_room = min(room // 8, _LONGEST_SUMMARY) if fitting.summarize else 0
        while True:
            self._plan = self._make_plan(room - counter.overhead(request))
            self._without_summary = self._build("")
            # A chat template can take more than the sum of its parts.
            if self._without_summary.tokens <= budget:
                break
            room -= max(1, room // 20)
        self.dropped = [request.messages[i] for i in self._plan.dropped]

    def finish(self, summary: str = "") -> Fitted:
        fitted = self._build(summary) if summary else self._without_summary
        return fitted if fitted.tokens <= self._budget else self._without_summary

    def _make_plan(self, room: int) -> Plan:
        counter = self.counter
        marker = counter.per_message + counter.text(_DROPPED.format(999_999_999))
        if self.summary_room:
            marker += counter.text(_SUMMARY) + self.summary_room + 2
        plan = Plan(self.request, counter, room, marker)
        if plan.total > room and self._fitting.shorten_system:
            plan.shorten_system()
        if plan.total > room:
            raise self._overflow(plan)
        return plan

    def _build(self, summary: str) -> Fitted:
        given = self.request.messages
        messages, cuts = self._cut(summary) if self._plan.cuts_anything else (list(given), [])
        size = self.counter.total(self.request.replace(messages=tuple(messages)))
        tokens = self._correction.apply(size)
        return Fitted(messages, tokens, self._budget, self.window.max_tokens_after(tokens), cuts)

    def _cut(self, summary: str) -> tuple[list[Message], list[Cut]]:
        given, plan = self.request.messages, self._plan
        messages: list[Message] = []
        cuts: list[Cut] = []
        action: Literal["summarized", "dropped"] = "summarized" if summary else "dropped"
        for kept, run in groupby(range(len(given)), lambda i: plan.sizes[i] > 0):
            positions = list(run)
            if kept:
                for i in positions:
                    if saved := plan.whole[i] - plan.sizes[i]:
                        cuts.append(Cut("shortened", range(i, i + 1), saved))
                    messages.append(
                        shorten(given[i], plan.sizes[i], self.counter) if saved else given[i]
                    )
                continue
            start, stop = positions[0], positions[-1] + 1
            cuts.append(Cut(action, range(start, stop), sum(plan.whole[start:stop])))
            marker = _DROPPED.format(stop - start) + (summary and _SUMMARY + summary)
            summary = ""
            # Some chat templates insist that user and assistant take turns.
            between_users = start and given[start - 1].role == given[stop].role == "user"
            messages.append(Message.assistant(marker) if between_users else Message.user(marker))
        return messages, cuts

    def _overflow(self, plan: Plan) -> LLMError:
        request, window = self.request, self.window
        parts = {"the tools" if request.tools else "framing": self.counter.overhead(request)}
        first_task = next((m for m in request.messages if m.role == "user"), None)
        for message, size in zip(request.messages, plan.sizes, strict=True):
            part = "the first task" if message is first_task else "the latest turn"
            part = "the system prompt" if message.role == "system" else part
            parts[part] = parts.get(part, 0) + size
        sizes = ", ".join(
            f"{part} {self._correction.apply(size):,}"
            for part, size in sorted(parts.items(), key=lambda item: -item[1])
            if size
        )
        detail = window.size and f" (window {window.size:,}, {window.reserved:,} kept for output)"
        return LLMError(
            f"{request.model} has room for {max(0, self._budget):,} input tokens"
            f"{detail or ''}, and what cannot be cut takes more: {sizes}. "
            "Shorten the largest, lower max_tokens, or use a model with a larger window.",
            code="context_overflow",
        )
