"""A failure as the client's protocol has it."""

import json
import logging
import math
from typing import Any, NamedTuple

from llmbay import LLMError

from ._protocols import inner
from ._refusal import Refusal

_log = logging.getLogger("llmbay.serve")
_STATUS_BY_CODE = {
    **dict.fromkeys(("invalid_request", "unsupported", "context_overflow", "content_filter"), 400),
    **dict.fromkeys(("rate_limit", "quota"), 429),
    **dict.fromkeys(("missing_credential", "no_route"), 503),
    "auth": 403,
    "timeout": 504,
}
_TYPE_BY_STATUS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_OPENAI_CODES = {
    "context_overflow": "context_length_exceeded",
    "rate_limit": "rate_limit_exceeded",
    "quota": "insufficient_quota",
}


class Failure(NamedTuple):
    status: int
    error: dict[str, Any]
    headers: dict[str, str]

    def body(self, protocol: str) -> bytes:
        head = {"type": "error"} if protocol == "anthropic" else {}
        return json.dumps(head | {"error": self.error}).encode()

    def event(self, protocol: str) -> bytes:
        if protocol == "chat":
            return b"data: %b\n\n" % self.body(protocol)
        # Responses has these fields at the top, yet its SDK raises only for an `error` object.
        flat = self.error if protocol == "responses" else {}
        data = json.dumps(flat | {"type": "error", "error": self.error})
        return f"event: error\ndata: {data}\n\n".encode()


def describe(error: Exception, protocol: str, is_owner: bool) -> Failure:
    """Only the gateway's owner is told of its endpoints and the names of its keys."""
    headers: dict[str, str] = {}
    vendors: dict[str, Any] = {}
    if isinstance(error, Refusal):
        status, message, code = error.status, str(error), error.code
    elif isinstance(error, LLMError):
        is_an_error_status = 400 <= (error.status or 0) < 600
        status = (is_an_error_status and error.status) or _STATUS_BY_CODE.get(error.code, 502)
        message, code = (
            error.vendor_message or str(error),
            _OPENAI_CODES.get(error.code, error.code),
        )
        vendors, headers = _vendors_error(error), _headers(error)
        if status >= 500 and not error.vendor_message:
            _log.warning("%s", error)
            if not is_owner:
                message = f"There is no answer ({error.code}). The gateway's log says why."
    else:
        _log.error("A request failed with %r", error, exc_info=error)
        status, message, code = 500, "The gateway failed. Its log says why.", None
    kind = _TYPE_BY_STATUS.get(status, "invalid_request_error" if status < 500 else "api_error")
    if protocol != "anthropic":
        fields = {"message": message, "type": kind, "param": None, "code": code} | vendors
    elif vendors and "code" not in vendors:
        fields = {"type": kind} | vendors
    else:
        fields = {"type": kind, "message": message}
    return Failure(status, fields, headers)


def _vendors_error(error: LLMError) -> dict[str, Any]:
    try:
        body = json.loads(error.vendor_body or "")
    except ValueError, RecursionError:
        return {}
    fields = inner(body, "error") or body
    return fields if isinstance(inner(fields, "message"), str) else {}


def _headers(error: LLMError) -> dict[str, str]:
    headers = {}
    if error.retry_after is not None:
        headers["retry-after"] = str(math.ceil(error.retry_after))
    if not error.retryable:
        headers["x-should-retry"] = "false"
    return headers
