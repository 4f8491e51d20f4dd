"""What a server has shown about one model: how its counts compare with ours, and its window."""

from __future__ import annotations

import logging
import re

from llmbay import Host, LLMError, Opaque, Reply, Request, Text, ToolCall, ToolResult

from ._counter import Counter, Estimate, kinds

_SMALLEST_SAMPLE = 100  # tokens; below this, the server's framing decides the ratio
_LOWEST, _HIGHEST = 0.6, 4.0
# The ratio moves only outside this band, because each move shifts where a history is cut.
_BAND = 0.85, 1.02
_NAMED_WINDOW = re.compile(
    r"context (?:length|size|window)(?: is| of)?(?: only)? \(?(\d[\d,]{2,10})"
    r"|> (\d{3,10}) maximum",
    re.IGNORECASE,
)


class Lessons:
    def __init__(self, host: Host, model: str) -> None:
        self._host, self._model = host, model
        self._ratios: dict[str, float] = {}
        self._refused = self._warned = False
        self.window: int | None = None
        """The window that an overflow error named."""
        self.budget: int | None = None
        """Where the error named none, the tighter budget that the server then accepted."""

    def ratio(self, counter: Counter) -> float:
        return self._ratios.get(counter.name, 1.0)

    def from_usage(self, request: Request, counter: Counter, counted: int, reply: Reply) -> None:
        if reply.cached or reply.usage is None or counted < _SMALLEST_SAMPLE:
            return
        if Opaque in kinds([reply.message]):  # the server's own tools have added input
            return
        reported, ratio = reply.usage.input_tokens, self.ratio(counter)
        seen = reported / counted
        facts = {"model": self._model, "counted": counted, "reported": reported}
        if seen > ratio * _BAND[1]:
            corrected = min(seen * _BAND[1], _HIGHEST)
        elif not kinds(request.messages) <= {Text, ToolCall, ToolResult}:
            return  # media and reasoning are counted high on purpose, which says nothing of text
        elif seen < (0.2 if isinstance(counter, Estimate) else _LOWEST):
            message = (
                f"{self._model} reported {reported:,} input tokens for about {counted:,} sent. "
                "The server may have cut the prompt; check its context size."
            )
            level, self._warned = logging.INFO if self._warned else logging.WARNING, True
            self._host.record("input_truncated", message, level=level, **facts)
            return
        elif seen < ratio * _BAND[0]:
            # By halves: the next request may hold text that is counted less generously.
            corrected = max((seen + ratio) / 2, _LOWEST)
        else:
            return
        if corrected != ratio:
            self._ratios[counter.name] = corrected
            message = (
                f"{self._model} reported {reported:,} input tokens where {counted:,} were "
                f"counted ({counter.name}). Counts are now multiplied by {corrected:.2f}."
            )
            self._host.record("token_drift", message, level=logging.INFO, ratio=corrected, **facts)

    def from_overflow(self, error: LLMError) -> None:
        named = _NAMED_WINDOW.search(error.vendor_message or str(error))
        window = int((named[1] or named[2]).replace(",", "")) if named else None
        self._refused = window is None
        if window and window != self.window:
            self.window = window
            self._announce(f"has a window of {window:,} tokens", window=window)

    def from_tighter_fit(self, budget: int) -> None:
        if self._refused:
            self._refused, self.budget = False, budget
            self._announce(f"overflowed, and then took {budget:,} tokens", budget=budget)

    def _announce(self, finding: str, **facts: int) -> None:
        message = (
            f"{self._model} {finding}. Fitting keeps to that until the settings change; "
            "set the model's context_window to settle it."
        )
        self._host.record("window", message, level=logging.WARNING, model=self._model, **facts)
