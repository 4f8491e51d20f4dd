"""Read a generateContent response. A whole body has the same form as one event of a stream.

The protocol has no last event, so the answer is whole only once a finish reason has come.
"""

import json
from typing import Any, Literal, NoReturn

import msgspec

from llmbay import (
    BlockEnd,
    Citation,
    ErrorCode,
    Finish,
    FinishReason,
    LLMError,
    PromptCounted,
    ProviderState,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
    Usage,
)
from llmbay_llm_http import Decoder, VendorError, other_fields, parse, provider_state

from ._extras import citations_in, logprobs_in, usage_in, with_searches

PROTOCOL = "gemini"
SIGNATURE = "thoughtSignature"
_FILTERS = (
    *("safety", "recitation", "language", "blocklist", "prohibited_content", "spii", "model_armor"),
    *("image_safety", "image_prohibited_content", "image_recitation", "escalation"),
)
_REASONS: dict[str, FinishReason] = {
    "stop": "stop",
    "max_tokens": "length",
    "continuation": "length",
    **dict.fromkeys(_FILTERS, "content_filter"),
}
_FAILURES: dict[str, ErrorCode] = {
    "MALFORMED_FUNCTION_CALL": "invalid_output",
    "MALFORMED_RESPONSE": "invalid_output",
    "UNEXPECTED_TOOL_CALL": "invalid_output",
    "TOO_MANY_TOOL_CALLS": "invalid_output",
    "MISSING_THOUGHT_SIGNATURE": "invalid_request",
    "PUP_LIMITED_DISABLED": "auth",  # Google has limited the account for prohibited use.
}
# What the reply has under names of its own.
_NOT_DETAILS = frozenset(("modelVersion", "finishReason", "index", "logprobsResult"))
_ADDING_UP = frozenset(("groundingMetadata", "citationMetadata", "logprobsResult"))
_EVENT = msgspec.json.Decoder(dict[str, Any])
_BODY: msgspec.json.Decoder[Any] = msgspec.json.Decoder(dict[str, Any] | list[dict[str, Any]])


class ContentDecoder(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._open: Literal["text", "reasoning"] | None = None
        self._signature: str | None = None
        """Of the open block. It may come with any of its pieces."""
        self._fields: dict[str, Any] = {}
        """The latest value of each field of the response and of its candidate."""
        self._annotated: list[dict[str, Any]] = []
        self._reason: str | None = None
        self._calls = 0
        self._first_count: Usage | None = None
        self._ran_a_tool = False

    def feed(self, payload: bytes) -> bool:
        if len(payload) < 16 and payload.strip() == b"[DONE]":  # added by some gateways
            return False
        return self._read(parse(payload, _EVENT), len(payload))

    def feed_body(self, body: bytes) -> None:
        """A proxy that drops `alt=sse` from the URL gets the events as one array."""
        parsed = parse(body, _BODY)
        for response in parsed if isinstance(parsed, list) else [parsed]:
            self._read(response, 0)

    def _read(self, response: dict[str, Any], size: int) -> bool:
        if response.get("error"):
            raise VendorError(response)
        if not self._first_count and (usage := usage_in(response.get("usageMetadata"))):
            self._first_count = usage
            self.events.append(PromptCounted(usage))
        candidate = (response.pop("candidates", None) or [{}])[0]
        before = len(self.events)
        for part in (candidate.pop("content", None) or {}).get("parts") or ():
            self._add(part)
        has_said_more = len(self.events) > before
        if (reason := candidate.get("finishReason")) or has_said_more:
            self._reason = reason  # Some gateways give a reason before the answer has ended.
        known = len(self._fields)
        self._fields |= response
        self._fields |= candidate
        if is_annotated := not _ADDING_UP.isdisjoint(candidate):
            self._annotated.append(candidate)
        if is_annotated or len(self._fields) > known:
            self.keep(size)
        return bool(has_said_more or reason)

    def _add(self, part: dict[str, Any]) -> None:
        signature = part.get(SIGNATURE)
        if (call := part.get("functionCall")) is not None:
            self._close()
            self._add_call(call, signature)
        elif "text" in part or part.keys() <= {SIGNATURE, "thought"}:
            self._add_words(part.get("text") or "", bool(part.get("thought")), signature)
        elif "inlineData" in part and not self._ran_a_tool:
            raise LLMError(
                "The answer holds an image or sound, which a reply cannot carry. Ask for text.",
                code="unsupported",
            )
        else:
            self._close()
            self._ran_a_tool = True
            self.events.append(BlockEnd("opaque", provider_state(PROTOCOL, part)))

    def _add_words(self, text: str, is_thought: bool, signature: str | None) -> None:
        if not isinstance(text, str):
            raise TypeError("a part's text is not a string")
        if not (text or signature):
            return
        kind: Literal["text", "reasoning"] = "reasoning" if is_thought else "text"
        if kind != self._open or (signature and self._signature):
            self._close()
        self._open, self._signature = kind, signature or self._signature
        if text:
            self.events.append(ReasoningDelta(text) if is_thought else TextDelta(text))

    def _add_call(self, call: dict[str, Any], signature: str | None) -> None:
        if call.get("willContinue") or call.get("partialArgs"):
            raise LLMError(
                "A call's arguments came in pieces. Remove streamFunctionCallArguments.",
                code="unsupported",
            )
        arguments = (
            "{}" if call.get("args") is None else json.dumps(call["args"], ensure_ascii=False)
        )
        named = str(call.get("id") or ""), str(call.get("name") or "")
        self.events.append(ToolCallDelta(self._calls, arguments, *named, _signed(signature)))
        self._calls += 1

    def _close(self, citations: tuple[Citation, ...] = ()) -> None:
        if self._open:
            self.events.append(BlockEnd(self._open, _signed(self._signature), citations))
        self._open = self._signature = None

    def finish(self) -> Finish | None:
        fields = self._fields
        blocked = (fields.get("promptFeedback") or {}).get("blockReason")
        if not (raw := blocked or self._reason):
            return None
        if raw in _FAILURES:
            self._fail(raw)
        reason = "content_filter" if blocked else self.reason(raw, _REASONS)
        if (citations := citations_in(self._annotated)) and self._open != "text":
            self._close()
            self._open = "text"
        self._close(citations)
        return Finish(
            reason,
            with_searches(
                usage_in(fields.get("usageMetadata")), self._annotated, fields.get("modelVersion")
            ),
            raw,
            fields.get("modelVersion"),
            logprobs=logprobs_in(self._annotated),
            details=other_fields(fields, _NOT_DETAILS),
        )

    def _fail(self, reason: str) -> NoReturn:
        """What the model wrote before it failed is billed, although most of it is never shown."""
        first, last = self._first_count, usage_in(self._fields.get("usageMetadata"))
        if first and last and (since := last.output_tokens - first.output_tokens) > 0:
            self.events.append(PromptCounted(Usage(0, since)))
        said, code = str(self._fields.get("finishMessage") or "")[:300], _FAILURES[reason]
        message = f"The server ended the answer with {reason}. {said and repr(said)}".strip()
        raise LLMError(message, code, retryable=code == "invalid_output")


def _signed(signature: str | None) -> ProviderState | None:
    return provider_state(PROTOCOL, {SIGNATURE: signature}) if signature else None
