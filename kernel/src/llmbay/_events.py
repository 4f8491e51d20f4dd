"""What flows through a stream.

A backend yields deltas and `BlockEnd`s, then one `Finish`. Middleware and callers see the
deltas, then one `Done`. An object of any other class passes through the chain untouched.
"""

from __future__ import annotations

from typing import Literal

import msgspec

from ._blocks import ProviderState
from ._reply import FailedAttempt, FinishReason, Reply, Usage


class Event(msgspec.Struct, frozen=True):
    pass


class Delta(Event, frozen=True):
    """Output of the model. Once one has reached the caller, starting over takes a `Restart`."""


class TextDelta(Delta, frozen=True, gc=False):
    text: str


class ReasoningDelta(Delta, frozen=True, gc=False):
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


class Finish(Event, frozen=True):
    """The backend's word that the answer is whole. Without it the attempt is `truncated`."""

    reason: FinishReason = "stop"
    usage: Usage | None = None
    raw_reason: str | None = None
    served_model: str | None = None
    request_id: str | None = None


class Restart(Event, frozen=True):
    """Discard what came before: the answer starts again."""

    cause: FailedAttempt


class Done(Event, frozen=True):
    reply: Reply
