"""Class a vendor's error by what it means, whatever its status and envelope."""

import json
import math
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any
lazy from email.utils import mktime_tz, parsedate_tz

from llmbay import Call, Endpoint, ErrorCode, LLMError, valid_unicode

from ._settings import HttpRouteSettings

_REQUEST_ID_HEADERS = ("x-request-id", "request-id", "x-deepseek-request-id", "apim-request-id")

# Phrases are looked for in the lower-cased error, with all of its fields.
_DAILY = ("perday", "per day", "per-day")
_BY_THE_MINUTE = ("perminute", "per minute", "per min ", "#token-limit", "throttling.")
_THROTTLED = (*_BY_THE_MINUTE, "rate_limit")
_QUOTA = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit_",
    "usage_limit_exceeded",
    "credit balance is too low",
    "api usage limits",
    "insufficient balance",
    "billing_error",
    "arrearage",
    "you exceeded your current quota",
)
_OVERFLOW = (
    "context_length_exceeded",
    "maximum context length",
    "exceeds the context window",
    "prompt is too long",
    "prompt too long",
    "exceed context limit",
    "request_too_large",
    "exceeds the maximum number of tokens",
    "because the input token count is",
    "longer than the maximum model length",
    "exceed_context_size_error",
    "exceeds the available context size",
    "exceeds the maximum allowed input length",
    "reduce the length of the messages",
    "range of input length should be",
    "greater than the context length",
    "longer than the context length",
    "exceeds the context length",
)
_FILTERED = (
    "content_filter",
    "_policy_violation",
    "bio_policy",
    "cyber_policy",
    "violating our usage policy",
    "data_inspection_failed",
    "prohibited_content",
    "moderation_blocked",
    "requires moderation",
    "flagged_input",
)
# The server refused what its model wrote. That is no fault of the request, and may pass.
_SLIPS = (
    "tool_use_failed",
    "json_validate_failed",
    "output_parse_failed",
    "malformed_function_call",
)
# A model's chat template refuses the messages. Local servers say so with a 500.
_TEMPLATE = (
    "jinja",
    "chat template",
    "chat_template",
    "prompt template",
    "templateerror",
    "template error",
    "roles must alternate",
    "system message must be at the beginning",
    "system role not supported",
    "assistant messages at the end of the list",
    "prefill is incompatible",
)
_BAD_KEY = ("invalid_api_key", "api key not valid", "api_key_invalid")
_STATUS_BY_TYPE = {  # for errors inside a stream, which have no status of their own
    "invalid_request": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found": 404,
    "timeout_error": 408,
}
_FAULT_OF_THE_REQUEST = re.compile(r"^(invalid|unsupported)_|(^|_)image(_|$)|_mismatch$")
_NEVER_SERVED = (501, 505)
_DURATION = r"(\d+(?:\.\d+)?) ?(ms|milli|[hms])(?:our|in|inute|ec|econd|second)?s?(?![a-z]) ?"
_WAIT_IN_WORDS = re.compile(rf"(?:try again|retry) (?:in|after) ((?:{_DURATION})+)")
_SECONDS_IN = {"ms": 0.001, "milli": 0.001, "h": 3600, "m": 60, "s": 1}
_BLOCKED = (
    "That is the page of a firewall or proxy, and not the API's answer. Check base_url, and that "
    "this network is allowed to reach it."
)
_NO_KEY_AT_OWN_URL = "Pass api_key= too, since a call's own base_url= never gets the route's key."
_REMEDIES: dict[ErrorCode, str] = {
    "auth": "Check the route's key.",
    "quota": "Add credit, or use another key or route.",
    "context_overflow": "Shorten the input, or lower max_tokens.",
    "bad_response": "Redirects are not followed; correct base_url.",
}
_MOST_KEPT = 2**14  # characters of an error's body


class VendorError(Exception):
    """Raised by a decoder with the payload of an error that came inside a 200 response."""


def classify(endpoint: Endpoint, status: int, headers: Mapping[str, str], body: Any) -> LLMError:
    """`body` is the bytes of an error, or its parsed JSON."""
    text = body.decode(errors="replace") if isinstance(body, bytes) else json.dumps(body)
    text = endpoint.key.redact(text) if endpoint.key else text
    error = _unwrap(text)
    message = excerpt(str(error.get("message") or error.get("detail") or text))
    evidence = str(error).lower()
    settings = endpoint.route.settings
    phrases = settings.overflow_phrases if isinstance(settings, HttpRouteSettings) else ()
    meant = status if status >= 300 else _status_within(error, evidence)
    code = _code(meant, evidence, [phrase.lower() for phrase in phrases])
    hopeless = (
        headers.get("x-should-retry") == "false"
        or meant in _NEVER_SERVED
        or _asks_more_than_the_limit(message)
    )
    how = f"HTTP {status}" if status >= 300 else "an error in its stream"
    answered = f"Route {endpoint.route.name!r} answered with {how}"
    remedy = _REMEDIES.get(code, "Check the model's name and base_url." if status == 404 else "")
    if code == "auth" and isinstance(endpoint, Call) and endpoint.request.own:
        remedy = "Check the call's api_key=." if endpoint.key else _NO_KEY_AT_OWN_URL
    if headers.get("cf-mitigated") == "challenge" or (status == 403 and _is_a_page(text)):
        code, remedy = "bad_response", _BLOCKED
    failure = LLMError(
        f"{answered}: {message.rstrip('.')}. {remedy}".strip(),
        code,
        status=meant,
        retry_after=_retry_after(headers if status >= 300 else {}, text, message),
        vendor_message=message,
        retryable=False if hopeless else None,
    )
    failure.vendor_body = text[:_MOST_KEPT]
    return failure


def request_id(headers: Mapping[str, str]) -> str | None:
    for name in _REQUEST_ID_HEADERS:
        if name in headers:
            return valid_unicode(headers[name])
    return None


def excerpt(text: str) -> str:
    """One short printable line; of a web page, its title."""
    title = re.search(r"(?i)<title>([^<]+)", text[:4096]) if _is_a_page(text) else None
    words = "".join(c if c.isprintable() else " " for c in (title[1] if title else text[:1000]))
    return " ".join(words.split())[:600] or "(no message)"


def _is_a_page(text: str) -> bool:
    return text.lstrip("\ufeff \t\r\n")[:1] == "<"


def _unwrap(text: str) -> dict[str, Any]:
    try:
        error = json.loads(text, object_hook=_without_echoes)
    except ValueError, RecursionError:
        return {"message": text}
    if isinstance(error, list) and error:
        error = error[0]
    while isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    if not isinstance(error, dict):
        return {"message": error}
    fields: dict[str, Any] = {"message": error.get("error")} | error
    match fields:
        case {"metadata": {"raw": str(raw)}}:  # a broker's wrapping of its upstream's error
            return fields | _unwrap(raw) | {"metadata": None, "status_code": fields.get("code")}
    return fields


def _without_echoes(fields: dict[str, Any]) -> dict[str, Any]:
    """What was sent, or what the model wrote, is no evidence of what went wrong."""
    echoes = ("failed_generation", "flagged_input", "input")
    return {name: None if name in echoes else value for name, value in fields.items()}


def _status_within(error: Mapping[str, Any], evidence: str) -> int | None:
    for field in ("status_code", "code", "status"):
        if re.fullmatch(r"[45]\d\d", str(error.get(field))):
            return int(error[field])
    if _FAULT_OF_THE_REQUEST.search(str(error.get("code"))):
        return 400
    return next((status for kind, status in _STATUS_BY_TYPE.items() if kind in evidence), None)


def _code(status: int | None, evidence: str, more_overflow: Iterable[str]) -> ErrorCode:
    def says(phrases: Iterable[str]) -> bool:
        return any(phrase in evidence for phrase in phrases)

    if status == 401 or says(_BAD_KEY):
        return "auth"
    if says(_SLIPS):  # first, since such an error quotes the names that the model made up
        return "server"
    daily = (status == 429 or says(_THROTTLED)) and says(_DAILY)
    # Two vendors word a per-minute throttle as OpenAI words an empty account.
    if status == 402 or ((daily or says(_QUOTA)) and not says(_BY_THE_MINUTE)):
        return "quota"
    if status == 429 or (status in (None, 413) and says(_THROTTLED)):
        return "rate_limit"
    if says(_OVERFLOW) or says(more_overflow):
        return "context_overflow"
    if says(_FILTERED):
        return "content_filter"
    if "input is not supported" in evidence:  # llama.cpp says so with a 500
        return "unsupported"
    if status in (None, 500) and says(_TEMPLATE):
        return "invalid_request"
    if status is None or status >= 500 or status == 409:
        return "server"
    if status < 400:
        return "bad_response"
    by_status: dict[int, ErrorCode] = {403: "auth", 408: "timeout", 413: "too_large"}
    return by_status.get(status, "invalid_request")


def _asks_more_than_the_limit(message: str) -> bool:
    found = re.search(r"Limit:? (\d+).*Requested:? ~?(\d+)", message)
    return found is not None and int(found[2]) > int(found[1])


def _retry_after(headers: Mapping[str, str], body: str, message: str) -> float | None:
    in_body = re.search(r'"retryDelay\\?": *\\?"([\d.]+)s', body)
    hints = [
        (headers.get("retry-after-ms"), 0.001),
        (headers.get("x-ms-retry-after-ms"), 0.001),
        (headers.get("retry-after"), 1),
        (in_body and in_body[1], 1),
    ]
    for hint, unit in hints:
        if hint and (amount := _amount(hint)) is not None and math.isfinite(amount):
            return max(0.0, amount * unit)
    return _wait_in_words(message)


def _wait_in_words(message: str) -> float | None:
    """An error inside a stream has no headers, and only says "try again in 1m2.5s"."""
    if not (found := _WAIT_IN_WORDS.search(message.lower())):
        return None
    parts = re.findall(_DURATION, found[1])
    seconds = sum(float(amount) * _SECONDS_IN[unit] for amount, unit in parts)
    return seconds if math.isfinite(seconds) else None


def _amount(hint: str) -> float | None:
    try:
        date = parsedate_tz(hint)
        return mktime_tz(date) - time.time() if date else float(hint)
    except ValueError, OverflowError:
        return None
