"""Read a Chat Completions answer, however a compatible server has chosen to send it."""

from typing import Any

import msgspec

from llmbay import (
    BlockEnd,
    Finish,
    FinishReason,
    LLMError,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
)

from ._chat_extras import ChatExtras
from ._decoder import Decoder, parse, provider_state
from ._failures import VendorError
from ._usage import chat_usage, usage_from

PROTOCOL = "chat"
_REASONS: dict[str, FinishReason] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("tool_calls", "function_call", "tool_use"), "tool_calls"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    **dict.fromkeys(("content_filter", "sensitive", "safety", "recitation"), "content_filter"),
    **dict.fromkeys(("prohibited_content", "blocklist", "spii", "language"), "content_filter"),
    **dict.fromkeys(("image_safety", "image_prohibited_content", "model_armor"), "content_filter"),
    "refusal": "refusal",
}
_NOT_TEXT = "The answer holds an image or sound, which a reply cannot. Ask for text only."
_FAILURES = ("error", "insufficient_system_resource", "aborted", "abort", "network_error")


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _Fragment(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Delta(msgspec.Struct, gc=False):
    content: str | list[dict[str, Any]] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    refusal: str | None = None
    tool_calls: list[_Fragment] | None = None
    function_call: _Function | None = None
    annotations: Any = None
    images: Any = None
    audio: dict[str, Any] | None = None


class _Choice(msgspec.Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    logprobs: Any = None
    usage: dict[str, Any] | None = None
    error: Any = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    model: str | None = None
    usage: dict[str, Any] | None = None
    service_tier: Any = None
    x_groq: dict[str, Any] | None = None
    error: Any = None
    message: Any = None


_CHUNKS = msgspec.json.Decoder(_Chunk)


class _Call(msgspec.Struct):
    number: int
    id: str
    name: str = ""
    has_arguments: bool = False


class ChatDecoder(Decoder):
    __slots__ = (
        "_by_id",
        "_by_index",
        "_calls",
        "_details",
        "_extras",
        "_has_progressed",
        "_is_body",
        "_model",
        "_reason",
        "_reason_came_last",
        "_refused",
        "_streamed",
        "_takes_media",
        "_tier",
        "_usage",
        "_usage_came_last",
    )

    def __init__(self, takes_media: bool = False) -> None:
        """With `takes_media`, someone else passes images and sound on, so they are no fault."""
        super().__init__()
        self._takes_media = takes_media
        self._calls: list[_Call] = []
        self._by_index: dict[int, _Call] = {}
        self._by_id: dict[str, _Call] = {}
        self._details: list[dict[str, Any]] = []
        self._usage: dict[str, Any] = {}
        self._extras = ChatExtras()
        self._model: str | None = None
        self._tier: Any = None
        self._reason: str | None = None
        self._refused = self._streamed = self._usage_came_last = False
        self._reason_came_last = self._has_progressed = self._is_body = False

    def feed(self, payload: bytes) -> bool:
        if len(payload) < 16 and payload.strip() == b"[DONE]":
            self.ended = True
            return True
        chunk, events = parse(payload, _CHUNKS), self.events
        if chunk.error or (chunk.message and not chunk.choices):
            raise VendorError(payload)
        self._model = chunk.model or self._model
        self._tier = chunk.service_tier or self._tier
        before, usage = len(events), chunk.usage
        for choice in chunk.choices or ():
            if choice.error:
                raise VendorError(choice.error)
            # Some servers repeat the whole message at the end of a stream, and some put a blank
            # delta beside the message of a body.
            is_whole = self._is_body or not (choice.delta or self._streamed)
            if delta := (choice.message or choice.delta) if is_whole else choice.delta:
                self._streamed = True
                self._read(delta, is_whole)
                if self._reason_came_last and len(events) > before:
                    self._reason_came_last = False
                if delta.annotations or choice.logprobs:
                    self.keep(len(payload))
                    self._extras.add(delta.annotations, choice.logprobs)
            if choice.finish_reason:
                self._note_reason(choice.finish_reason)
            usage = usage or choice.usage
        if chunk.x_groq:
            usage = usage or chunk.x_groq.get("usage")
            if chunk.x_groq.get("error"):
                raise VendorError(chunk.x_groq)
        progressed = len(events) > before
        # Parsing every delta a second time would double its cost, and they all say the same.
        if self._reason or not (progressed and self._has_progressed):
            self._has_progressed |= progressed
            self.keep(self._extras.note_details(payload))
        if usage or progressed:
            running_count = bool(self._usage and chunk.choices)
            self._usage_came_last = not (progressed or running_count)
        if usage:
            self._usage |= {name: count for name, count in usage.items() if count is not None}
        return progressed

    @property
    def is_ending(self) -> bool:
        return self.ended or self._reason is not None

    def feed_body(self, body: bytes) -> None:
        self._is_body = True
        self.feed(body)
        # Some servers give no reason, but only one that ran to its end has counted the tokens.
        if self._streamed and self._usage and not self._reason:
            self._end_reasoning()
            self.ended = self._usage_came_last = True

    def _read(self, delta: _Delta, whole: bool) -> None:
        if thought := delta.reasoning_content or delta.reasoning:
            self.events.append(ReasoningDelta(thought))
        if delta.reasoning_details:
            self._read_details(delta.reasoning_details, shown=bool(thought))
        if content := delta.content:
            if isinstance(content, str):
                self.events.append(TextDelta(content))
            else:
                self._read_parts(content)
        if delta.images or (delta.audio and any(delta.audio.values())):  # some send a blank form
            self._note_media()
        if delta.refusal:
            self._refused = True
            self.events.append(TextDelta(delta.refusal))
        if delta.tool_calls:
            for position, fragment in enumerate(delta.tool_calls):
                fragment.index = position if whole else fragment.index
                self._read_call(fragment)
        elif delta.function_call:
            self._read_call(_Fragment(function=delta.function_call))

    def _read_parts(self, parts: list[dict[str, Any]]) -> None:
        for part in parts:
            if part.get("type") == "text":
                self.events.append(TextDelta(part["text"]))
            elif part.get("type") == "thinking":
                thought = part["thinking"]
                texts = (
                    [thought] if isinstance(thought, str) else [p.get("text", "") for p in thought]
                )
                self.events += map(ReasoningDelta, texts)
            elif part.get("type") in ("image_url", "image", "audio"):
                self._note_media()

    def _note_media(self) -> None:
        if not self._takes_media:
            raise LLMError(_NOT_TEXT, code="unsupported")

    def _read_details(self, details: list[dict[str, Any]], shown: bool) -> None:
        """OpenRouter's signed reasoning comes in fragments, and goes back whole."""
        for detail in details:
            self.keep(len(str(detail)))
            field = "summary" if "summary" in detail else "text"
            text = detail.pop(field, None)
            if text and not shown:
                self.events.append(ReasoningDelta(text))
            last = self._details[-1] if self._details else {}
            same = all(last.get(k) == detail.get(k) for k in ("type", "index"))
            if "data" in detail or not (last and same):
                self._details.append(last := detail)
            last |= {name: value for name, value in detail.items() if value}
            if text is not None:
                last.setdefault(field, []).append(text)

    def _read_call(self, fragment: _Fragment) -> None:
        function, given_id = fragment.function or _Function(), str(fragment.id or "")
        arguments = function.arguments
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else msgspec.json.encode(arguments).decode()
        if not (given_id or function.name or arguments or fragment.extra_content):
            return
        call = self._call_for(fragment.index, given_id, function.name, arguments)
        if function.name and function.name != call.name:
            call.name += function.name
            self.keep(len(call.name))
        call.has_arguments |= bool(arguments)
        state = provider_state(PROTOCOL, fragment.extra_content) if fragment.extra_content else None
        self.events.append(ToolCallDelta(call.number, arguments, call.id, call.name, state))

    def _call_for(self, index: int | None, given_id: str, name: str | None, text: str) -> _Call:
        """A new id opens a call, and so does a new index. With neither, the latest goes on."""
        if index is not None:
            call = self._by_index.get(index)
        else:
            call = self._by_id.get(given_id) or (self._calls[-1] if self._calls else None)
        if call and given_id and call.id and given_id != call.id:
            call = self._by_id.get(given_id) or (None if name else call)
        elif call and name and not given_id and call.has_arguments:
            # With no ids at all, only a fresh name or a fresh object shows where a call begins.
            fresh = name != call.name or (index is None and text.lstrip().startswith("{"))
            call = None if fresh else call
        if call is None:
            call = _Call(len(self._calls), given_id)
            self._calls.append(call)
        if given_id:
            call.id = call.id or given_id
            self._by_id[call.id] = call
        if index is not None:
            self._by_index[index] = call
        return call

    def _note_reason(self, reason: str) -> None:
        if reason in _FAILURES or reason.upper().endswith("MALFORMED_FUNCTION_CALL"):
            raise VendorError({"message": f"the model stopped with {reason}"})
        # A later `stop` must not hide that the answer was cut.
        if self.reason(reason, _REASONS) not in ("stop", "tool_calls") or self._reason is None:
            self._reason = reason
        self._reason_came_last = True
        self._end_reasoning()

    def _end_reasoning(self) -> None:
        if self._details:
            details = [
                {k: "".join(v) if k in ("text", "summary") else v for k, v in detail.items()}
                for detail in self._details
            ]
            self.events.append(BlockEnd("reasoning", provider_state(PROTOCOL, details)))
            self._details = []

    def finish(self) -> Finish | None:
        # Some servers give no reason. [DONE] alone will not do, since a proxy may add it to a
        # stream that died; closing usage before it comes only from one that ran to its end.
        if not (self._reason_came_last or (self.ended and (self._reason or self._usage_came_last))):
            return None
        reason = self.reason(self._reason or "stop", _REASONS)
        reason = "refusal" if self._refused else reason
        if citations := self._extras.take_citations():
            self.events.append(BlockEnd("text", citations=citations))
        return Finish(
            reason,
            usage_from(self._usage, chat_usage, self._tier),
            self._reason,
            self._model,
            logprobs=tuple(self._extras.logprobs) or None,
            details=self._extras.details,
        )
