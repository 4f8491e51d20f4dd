"""Log a failed call once, without the words of its prompt, its answer or its server."""

import logging

from .errors import LLMError
from .operations import BaseRequest

_log = logging.getLogger("llmbay.calls")
# The caller gets the error itself, so a program that has not set up logging is told nothing more.
_log.addHandler(logging.NullHandler())
_MAY_QUOTE = ("invalid_request", "invalid_output", "content_filter", "bad_response")


def log_failure(error: LLMError, request: BaseRequest) -> None:
    if vars(error).get("_logged"):  # it has ended a call within this one, such as a summary
        return
    vars(error)["_logged"] = True
    facts = {
        "model": error.model or request.model,
        "code": error.code,
        "status": error.status,
        "request_id": error.request_id,
        "tenant": request.tenant,
        "attempts": len(error.failed_attempts) + 1,
    }
    shown = " ".join(f"{name}={value!r}" for name, value in facts.items() if value is not None)
    if not (error.status or error.vendor_message or error.code in _MAY_QUOTE):
        shown += f" reason={str(error)!r}"
    _log.warning("A call failed: %s", shown, extra={"llmbay": facts})
