"""The exceptions that llmbay raises. Programs read the code; people read the message."""

from typing import Any, Literal

from .results import FailedAttempt, Spent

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
"""The values of `LLMError.code`."""
_TRANSIENT = {"rate_limit", "server", "timeout", "connection", "truncated", "empty_response"}


class LLMError(Exception):
    """A call failed. `retryable` says whether the same request might succeed later."""

    model: str | None = None
    """The `route/model-id` that failed."""
    partial: Any = None
    """What had arrived. In chat it is a `Message`, marked as interrupted."""
    reply: Any = None
    """The finished result, when it was its check that failed, as for `output=`."""
    failed_attempts: tuple[FailedAttempt, ...] = ()
    """The attempts before this one."""
    spent: tuple[Spent, ...] = ()
    """The billed attempts of the call. One that broke off has an estimate for its usage."""
    vendor_body: str | None = None
    """The start of the server's own account of the failure, as it was sent but for the key."""
    reached_server: bool = True
    """A backend clears it on a timeout in connecting, which would otherwise be billed."""
    has_alternative: bool = False
    """Whoever chose the endpoint has another that is worth trying at once."""
    destination: Any = None
    """The endpoint and key that were used, for `Host.wait_for_move`. None if middleware raised."""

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

    def as_attempt(self) -> FailedAttempt:
        return FailedAttempt(self.model, self.code, str(self), self.status, self.request_id)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.code), self.__dict__ | {"destination": None}


class SettingsError(Exception):
    """Settings were refused. The message names the place, the field and the remedy."""


class PluginError(Exception):
    """A plugin is malformed, or two plugins cannot be used together."""


class RouteMoved(Exception):
    """The route changed while an attempt waited in middleware, and nothing was sent.

    Attempt middleware lets it pass: the kernel starts the attempt again on the new route. It may
    also raise it, once for each endpoint, to have a plugin that chose the endpoint choose again.
    """
