"""What a call gives back once it has ended and been checked."""

from __future__ import annotations

from typing import Any, Literal, Self

import msgspec

from ._blocks import ToolCall
from ._errors import ErrorCode, LLMError
from ._messages import Message

FinishReason = Literal["stop", "tool_calls", "length", "content_filter", "refusal"]


class Usage(msgspec.Struct, frozen=True):
    """The server's counts. Input includes cached tokens, and output includes reasoning."""

    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    def __add__(self, other: Usage) -> Usage:
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Usage(*map(sum, pairs))


class FailedAttempt(msgspec.Struct, frozen=True):
    model: str | None
    code: ErrorCode
    message: str
    status: int | None = None
    request_id: str | None = None

    @classmethod
    def of(cls, error: LLMError) -> Self:
        return cls(error.model, error.code, str(error), error.status, error.request_id)


class Spent(msgspec.Struct, frozen=True):
    """What one attempt that ran to its end is billed for, whether or not its answer was used."""

    model: str
    usage: Usage | None
    served_model: str | None = None


class Record(msgspec.Struct, frozen=True):
    """Something that happened: a reload, a refusal, a retry, a routing choice."""

    kind: str
    message: str
    data: dict[str, Any] = {}


class Reply(msgspec.Struct, frozen=True):
    message: Message
    model: str
    """The `route/model-id` that answered."""
    finish_reason: FinishReason
    usage: Usage | None = None
    output: Any = None
    """The checked value for `output=`; None while the model is calling tools."""
    params: dict[str, Any] = {}
    """The parameters that were really sent, defaults included and headers left out."""
    served_model: str | None = None
    """The server's own name for the model."""
    raw_finish_reason: str | None = None
    request_id: str | None = None
    failed_attempts: tuple[FailedAttempt, ...] = ()
    spent: tuple[Spent, ...] = ()
    """Every finished attempt of the call: repairs, summaries and other models' included."""
    records: tuple[Record, ...] = ()
    """What middleware decided on the way, such as the router's choice."""
    cached: bool = False
    """The reply was replayed, and no model was asked."""

    @property
    def whole(self) -> bool:
        """The model ended the answer itself: it was not cut, filtered or refused."""
        return self.finish_reason in ("stop", "tool_calls")

    @property
    def text(self) -> str:
        return self.message.text

    @property
    def reasoning(self) -> str:
        return self.message.reasoning

    @property
    def tool_calls(self) -> list[ToolCall]:
        return self.message.tool_calls

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)
