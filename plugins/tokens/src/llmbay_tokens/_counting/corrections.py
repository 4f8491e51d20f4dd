"""Correct a model's counts and window by the usage and errors that its server reports."""

import logging
import math
import re
from typing import Any

import msgspec

from llmbay import Host, LLMError, Opaque, Reply, Request, Text, ToolCall, ToolResult

from .counter import Counter, Estimate, block_types

_SMALLEST_SAMPLE = 100  # tokens; below this, the server's framing decides the ratio
_LOWEST_RATIO, _HIGHEST_RATIO = 0.6, 4.0
_MOST_PREAMBLE = 300  # tokens that a server may add to any request
# The ratio moves only outside this band, because each move shifts where a history is cut.
_TOLERANCE = 0.85, 1.02
_NAMED_WINDOW = re.compile(
    r"context (?:length|size|window)(?: is| of)?(?: only)? \(?(\d[\d,]{2,10})"
    r"|> (\d{3,10}) maximum",
    re.IGNORECASE,
)


class Correction(msgspec.Struct, frozen=True):
    """Converts our count to the server's, by the ratio that was seen at one request size.

    Beyond that size a part of the excess is taken as fixed. Otherwise a hidden system prompt,
    seen beside a short request, would double the count of a long one.
    """

    ratio: float = 1
    seen_at: int = 1

    @property
    def _fixed(self) -> float:
        return min(max(0, (self.ratio - 1) * self.seen_at), _MOST_PREAMBLE)

    @property
    def _slope(self) -> float:
        return self.ratio - self._fixed / self.seen_at

    def apply(self, counted: int) -> int:
        return math.ceil(min(counted * self.ratio, counted * self._slope + self._fixed))

    def undo(self, tokens: int) -> int:
        return math.floor(max(tokens / self.ratio, (tokens - self._fixed) / self._slope))


class UsageCorrections:
    def __init__(self, host: Host, model: str) -> None:
        self._host, self._model = host, model
        self._corrections: dict[str, Correction] = {}
        self._overflow_named_no_window = self._warned = False
        self.window: int | None = None
        """The window that an overflow error named."""
        self.budget: int | None = None
        """The tighter budget that the server accepted after an error that named no window."""

    def correction(self, counter: Counter) -> Correction:
        return self._corrections.get(counter.name) or Correction()

    def note_usage(self, request: Request, counter: Counter, counted: int, reply: Reply) -> None:
        # Cached replies count too. Otherwise a replay would cut where the recorded run did not.
        if reply.usage is None or counted < _SMALLEST_SAMPLE:
            return
        if Opaque in block_types([reply.message]):  # the server's own tools have added input
            return
        reported, correction = reply.usage.input_tokens, self.correction(counter)
        seen, expected = reported / counted, correction.apply(counted) / counted
        facts: dict[str, Any] = {"model": self._model, "counted": counted, "reported": reported}
        if seen > expected * _TOLERANCE[1]:
            ratio = min(seen * _TOLERANCE[1], _HIGHEST_RATIO)
        elif not block_types(request.messages) <= {Text, ToolCall, ToolResult}:
            return  # Media and reasoning are counted high on purpose, so the ratio would mislead.
        elif seen < (0.15 if isinstance(counter, Estimate) else _LOWEST_RATIO):
            message = (
                f"{self._model} reported {reported:,} input tokens for about {counted:,} sent. "
                "The server may have cut the prompt; check its context size."
            )
            level, self._warned = logging.INFO if self._warned else logging.WARNING, True
            self._host.record("input_truncated", message, level=level, **facts)
            return
        elif seen < expected * _TOLERANCE[0]:
            # The ratio falls only halfway, since the next request's text may be counted lower.
            ratio = max((seen + expected) / 2, _LOWEST_RATIO)
        else:
            return
        if ratio != correction.ratio:
            self._corrections[counter.name] = Correction(ratio, counted)
            message = (
                f"{self._model} reported {reported:,} input tokens where {counted:,} were "
                f"counted ({counter.name}). Such counts are now multiplied by {ratio:.2f}."
            )
            self._host.record("token_drift", message, ratio=ratio, **facts)

    def note_overflow(self, error: LLMError) -> None:
        named = _NAMED_WINDOW.search(error.vendor_message or str(error))
        window = int((named[1] or named[2]).replace(",", "")) if named else None
        self._overflow_named_no_window = window is None
        if window and window != self.window:
            self.window = window
            self._warn_of_limit(f"has a window of {window:,} tokens", window=window)

    def note_tighter_fit(self, budget: int) -> None:
        if self._overflow_named_no_window:
            self._overflow_named_no_window, self.budget = False, budget
            self._warn_of_limit(f"overflowed, and then took {budget:,} tokens", budget=budget)

    def _warn_of_limit(self, finding: str, **facts: int) -> None:
        message = (
            f"{self._model} {finding}. Fitting keeps to that until the settings change; "
            "set the model's context_window to settle it."
        )
        self._host.record("window", message, level=logging.WARNING, model=self._model, **facts)
