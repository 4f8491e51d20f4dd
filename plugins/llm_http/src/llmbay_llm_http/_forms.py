"""Choose whether an attempt asks for a stream or for one body.

A streamed token costs CPU and a body costs the same at any length, so only a caller who reads
deltas gets a stream. Under `stream: auto`, a server on which one form fails gets the other.
"""

import re
from time import monotonic

from llmbay import Call, LLMError

from ._workarounds import adopt, is_adopted

LONG_WAIT = 30  # seconds; few proxies give up on a silent connection any sooner
_CUT = ("truncated", "connection", "empty_response", "timeout")
_GATEWAY_GAVE_UP = (502, 503, 504, 520, 524)
_ABOUT_STREAMING = re.compile(r"(?i)\b(non_?)?stream(s|ing|ed)?\b")


class Form:
    """The form of one request, and what its failure says about the next."""

    __slots__ = ("_began", "_call", "_may_change", "_refusal", "streams")

    def __init__(self, call: Call, prefers_stream: bool) -> None:
        request = call.request
        setting = call.facts.stream or call.route.settings.stream or "auto"
        if request.params.extra_body.get("stream") is True:
            setting = "always"
        self._call, self._began, self._may_change = call, monotonic(), setting == "auto"
        self._refusal: LLMError | None = None
        if setting != "auto":
            self.streams = setting == "always"
        elif (streams := is_adopted(call, "stream")) is not None:
            self.streams = streams
        else:
            self.streams = prefers_stream or request.wants_deltas

    def change_if_refused(self, error: LLMError) -> bool:
        """Take the other form, once, if it is this one that the server objects to."""
        is_refusal = error.code in ("invalid_request", "unsupported") or error.status in (403, 501)
        names_form = _ABOUT_STREAMING.search(error.vendor_message or "")
        if not (self._may_change and is_refusal and names_form):
            return False
        self.streams, self._may_change, self._refusal = not self.streams, False, error
        return True

    def note_accepted(self) -> None:
        """Only now is it known that the refusal was about the form, and not about the request."""
        if self._refusal:
            self._keep(self.streams, f"refused the other form ({self._refusal.vendor_message})")

    def note_failure(self, error: LLMError, used_up_wait: bool) -> None:
        """A stream keeps a connection busy, so it outlasts limits that one body runs into."""
        if self.streams or not self._may_change or is_adopted(self._call, "stream") is False:
            return
        waited = monotonic() - self._began
        was_cut = error.code in _CUT or error.status in _GATEWAY_GAVE_UP
        if used_up_wait or (was_cut and waited >= LONG_WAIT):
            self._keep(True, f"gave no whole body in {waited:.0f} s ({error.code})")

    def _keep(self, streams: bool, cause: str) -> None:
        form, setting = ("a stream", "always") if streams else ("one body", "never")
        notice = (
            f"{self._call.request.model} {cause}, so it is asked for {form} for the next hour. "
            f"To make that last, set `stream: {setting}` on the route or the model."
        )
        adopt(self._call, "stream", streams, notice)
