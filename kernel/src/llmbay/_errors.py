"""The exceptions that llmbay raises. Programs read the code; people read the message."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from ._messages import Message
    from ._reply import FailedAttempt, Reply, Spent

ErrorCode = Literal[
    "auth",
    "quota",
    "rate_limit",
    "server",
    "timeout",
    "connection",
    "truncated",
    "empty_response",
    "bad_response",
    "context_overflow",
    "invalid_request",
    "content_filter",
    "missing_credential",
    "no_route",
    "unsupported",
    "too_large",
    "invalid_output",
]
_TRANSIENT = {"rate_limit", "server", "timeout", "connection", "truncated", "empty_response"}


class LLMError(Exception):
    """A call failed. `retryable` says whether the same request might succeed later."""

    model: str | None = None
    """The `route/model-id` that failed."""
    partial: Message | None = None
    """The text and reasoning that had arrived, marked as interrupted."""
    reply: Reply | None = None
    """The finished reply, when it was its `output=` that failed."""
    failed_attempts: tuple[FailedAttempt, ...] = ()
    """The attempts before this one."""
    spent: tuple[Spent, ...] = ()
    """The attempts of the call that ran to their end, and so are billed."""
    destination: int | None = None
    """An opaque token for the endpoint and key that were used; see `Host.wait_for_move`."""

    def __init__(
        self,
        message: str,
        code: ErrorCode,
        *,
        status: int | None = None,
        request_id: str | None = None,
        retry_after: float | None = None,
        vendor_message: str | None = None,
        retryable: bool | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.request_id = request_id
        self.retry_after = retry_after
        self.vendor_message = vendor_message
        self.retryable = code in _TRANSIENT if retryable is None else retryable

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.code), self.__dict__ | {"destination": None}


class SettingsError(Exception):
    """Settings were refused. The message names the place, the field and the remedy."""


class PluginError(Exception):
    """A plugin is malformed, or two plugins cannot be used together."""


class RouteMoved(Exception):
    """The route changed while an attempt waited in middleware, and nothing was sent.

    Attempt middleware lets it pass: the kernel starts the attempt again on the new route.
    """
