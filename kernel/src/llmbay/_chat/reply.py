"""What a call gives back once it has ended and been checked."""

from typing import Any, Literal

import msgspec

from .._core.errors import LLMError
from .._core.results import Result
from .._tools.calls import ToolCall
from .._tools.output import Output
from .._tools.problems import Mismatch
from .blocks import Citation, Text
from .messages import Message

FinishReason = Literal["stop", "tool_calls", "length", "content_filter", "refusal"]
"""The first two end a whole answer."""


class TokenLogprob(msgspec.Struct, frozen=True, omit_defaults=True):
    """A token of the answer, with its log probability."""

    token: str
    logprob: float
    top: tuple[TokenLogprob, ...] = ()
    """The likeliest tokens for this place."""


class Reply(Result, frozen=True):
    """A model's answer, once it has ended and been checked."""

    message: Message
    """The answer as a message, to append to a history."""
    finish_reason: FinishReason
    """Why it ended. One that used exactly `max_tokens` counts as `length`."""
    output: Any = None
    """The checked value for `output=`; None while the model is calling tools."""
    params: dict[str, Any] = msgspec.field(default_factory=dict)
    """The parameters that were really sent, defaults included and headers left out."""
    raw_finish_reason: str | None = None
    """The server's own word for `finish_reason`."""
    logprobs: tuple[TokenLogprob, ...] | None = None
    """One for each token of the text, if `logprobs=` asked for them and the server gave them."""
    details: dict[str, Any] = msgspec.field(default_factory=dict)
    """The vendor's other fields, under its own names."""

    @property
    def whole(self) -> bool:
        """The model ended the answer itself: it was not cut, filtered or refused."""
        return self.finish_reason in ("stop", "tool_calls")

    @property
    def text(self) -> str:
        """The answer, without reasoning."""
        return self.message.text

    @property
    def reasoning(self) -> str:
        """What the model thought, as far as its vendor shows that."""
        return self.message.reasoning

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that the model made, each checked against its tool's schema."""
        return self.message.tool_calls

    @property
    def citations(self) -> list[Citation]:
        """The sources that the model names."""
        texts = (block for block in self.message.blocks if isinstance(block, Text))
        return [citation for text in texts for citation in text.citations]

    def with_output(self, wanted: Output | None) -> Reply:
        """The reply with `output` checked and set. An error that this raises carries the reply."""
        if wanted is None or self.finish_reason == "tool_calls":
            return self
        if self.finish_reason == "length":
            message = (
                "The output was cut off by the token limit. Raise max_tokens, or ask for less."
            )
            error = LLMError(message, code="truncated", retryable=False)
        elif self.finish_reason != "stop":
            message = f"The model gave no output ({self.finish_reason}): {self.text[:300]!r}"
            error = LLMError(message, code="content_filter")
        else:
            try:
                return self.replace(output=wanted.parse(self.text.strip()))
            except Mismatch as mismatch:
                message = f"The output does not fit its schema. {mismatch.problem}"
                error = LLMError(message, code="invalid_output")
        error.reply, error.request_id = self, self.request_id
        raise error
