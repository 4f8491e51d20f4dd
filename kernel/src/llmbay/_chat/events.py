"""What a chat backend yields: deltas and `BlockEnd`s, then one `Finish`."""

from typing import Any, Literal

import msgspec

from .._core.results import Delta, Event, Usage
from .._tools.calls import ProviderState
from .blocks import Citation
from .reply import FinishReason, TokenLogprob


class TextDelta(Delta, frozen=True, gc=False):
    """The next piece of the answer."""

    text: str


class ReasoningDelta(Delta, frozen=True, gc=False):
    """The next piece of the model's thinking, which is never answer text."""

    text: str


class ToolCallDelta(Delta, frozen=True, gc=False):
    """Unchecked progress of a call, for display. The call itself is on the reply."""

    index: int
    """Tells the calls of one reply apart."""
    fragment: str = ""
    id: str | None = None
    name: str | None = None
    state: ProviderState | None = None


class BlockEnd(Event, frozen=True):
    """Closes the open block of this kind, or makes an empty one, and attaches `state`."""

    kind: Literal["text", "reasoning", "opaque"]
    state: ProviderState | None = None
    citations: tuple[Citation, ...] = ()
    """The sources of a text block."""


class PromptCounted(Event, frozen=True):
    """The server's counts ahead of the answer's end. Their sum is billed if no `Finish` comes."""

    usage: Usage


class Finish(Event, frozen=True):
    """The backend's word that the answer is whole. Without it the attempt is `truncated`."""

    reason: FinishReason = "stop"
    usage: Usage | None = None
    raw_reason: str | None = None
    served_model: str | None = None
    request_id: str | None = None
    logprobs: tuple[TokenLogprob, ...] | None = None
    details: dict[str, Any] = msgspec.field(default_factory=dict)
    """The vendor's other fields, as JSON values."""
    may_be_empty: bool = False
    """No text or call is missing: the model had nothing to add, or its answer is opaque."""
