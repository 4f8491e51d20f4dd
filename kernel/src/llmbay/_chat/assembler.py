"""Turn one attempt's events into a Reply.

Tool arguments stay unparsed until the provider says it has finished, so a dropped connection
never produces a runnable call. Whether to try again is for middleware to decide.
"""

import io
import os
from typing import Any

from msgspec.structs import replace

from .._core.errors import LLMError
from .._core.operations import Assembler
from .._core.results import Event, Spent, Usage
from .._tools.calls import Problem, ProviderState, ToolCall, valid_unicode
from .._tools.names import sent_name
from .blocks import Block, Citation, Opaque, Reasoning, Text
from .estimate import estimated_spending
from .events import BlockEnd, Finish, PromptCounted, ReasoningDelta, TextDelta, ToolCallDelta
from .messages import Message
from .reply import FinishReason, Reply
from .request import Request
from .think_tags import ThinkTags

MAX_ARGUMENTS = 32 * 2**20  # characters in one call
MAX_REPLY = 64 * 2**20  # characters in one reply
MAX_BLOCKS = 10_000


class _Draft:
    __slots__ = ("citations", "held", "id", "kind", "name", "state", "text")

    def __init__(self, kind: str) -> None:
        self.kind, self.text = kind, io.StringIO()
        self.id = self.name = self.held = ""
        self.state: ProviderState | None = None
        self.citations: tuple[Citation, ...] = ()

    def mend(self, text: str) -> str:
        """Half of a surrogate pair waits here for the next delta to bring the other."""
        text, self.held = self.held + text, ""
        if "\ud800" <= text[-1] <= "\udbff":
            text, self.held = text[:-1], text[-1]
        return valid_unicode(text)


class ReplyAssembler(Assembler):
    __slots__ = ("_counted", "_drafts", "_open", "_own_names", "_room", "_tags", "finish")
    request: Request

    def __init__(self, request: Request, tags: ThinkTags | None = None) -> None:
        self.request, self._tags = request, tags
        self._drafts: list[_Draft] = []
        self._open: dict[str | int, _Draft] = {}
        self._own_names: dict[str, str] | None = None
        self._room = MAX_REPLY
        self._counted: list[Usage] = []
        self.finish: Finish | None = None

    def add(self, event: Event) -> Event | list[Event] | None:
        if self._tags:
            return self._add_apart(self._tags, event)
        if self.finish:
            raise LLMError("The backend went on after its Finish event.", code="bad_response")
        if type(event) is TextDelta or type(event) is ReasoningDelta:
            if not (text := event.text):
                return None
            kind = "text" if type(event) is TextDelta else "reasoning"
            draft = self._open.get(kind) or self._begin(kind, kind)
            if draft.held or not text.isascii():
                text = draft.mend(text)
                event = type(event)(text)
            self._room -= draft.text.write(text)
            if self._room < 0:
                raise _too_large(f"reply is over {MAX_REPLY:,} characters")
            return event if text else None
        if type(event) is ToolCallDelta:
            if event.name:
                event = replace(event, name=self._own_name(event.name))
            self._add_to_call(event)
        elif type(event) is BlockEnd:
            draft = self._open.get(event.kind) or self._begin(event.kind, event.kind)
            del self._open[event.kind]
            draft.citations = event.citations
            self._attach(draft, event.state)
            return None
        elif type(event) is Finish:
            self.finish = event
            return None
        elif type(event) is PromptCounted:
            self._counted.append(event.usage)
            return None
        return event

    def _add_apart(self, tags: ThinkTags, event: Event) -> list[Any]:
        self._tags = None
        shown = [
            passed_on for each in tags.split(event) if (passed_on := self.add(each)) is not None
        ]
        self._tags = None if tags.place == "answer" else tags
        return shown

    def _own_name(self, name: str) -> str:
        """The name that the caller gave to the tool which the model knows as `name`."""
        if self._own_names is None:
            self._own_names = {sent_name(tool.name): tool.name for tool in self.request.tools}
        return self._own_names.get(name, name)

    def _begin(self, kind: str, key: str | int) -> _Draft:
        if len(self._drafts) == MAX_BLOCKS:
            raise _too_large(f"reply has over {MAX_BLOCKS:,} blocks")
        draft = self._open[key] = _Draft(kind)
        self._drafts.append(draft)
        return draft

    def _add_to_call(self, delta: ToolCallDelta) -> None:
        if (draft := self._open.get(delta.index)) is None:
            draft = self._begin("call", delta.index)
        draft.id, draft.name = delta.id or draft.id, delta.name or draft.name
        self._room -= draft.text.write(delta.fragment)
        if draft.text.tell() > MAX_ARGUMENTS:
            raise _too_large(f"tool call's arguments are over {MAX_ARGUMENTS:,} characters")
        self._attach(draft, delta.state)

    def _attach(self, draft: _Draft, state: ProviderState | None) -> None:
        if state:
            draft.state = state
            self._room -= len(state.data)
        if self._room < 0:
            raise _too_large(f"reply is over {MAX_REPLY:,} characters")

    def spent(self, failure: Exception | None = None) -> Spent | None:
        if finish := self.finish:
            return Spent(self.request.model, finish.usage, finish.served_model)
        written = [draft.text.getvalue() for draft in self._drafts]
        return estimated_spending(self.request, self._counted, written, failure)

    def result(self) -> Reply:
        request, finish = self.request, self.finish
        if finish is None:
            if not self._drafts:
                raise LLMError("The stream ended before any answer came.", code="empty_response")
            raise LLMError("The stream ended before the answer was finished.", code="truncated")
        reason = self._reason(finish)
        blocks = tuple(self._blocks(whole=reason in ("stop", "tool_calls")))
        message = Message("assistant", blocks, request.model)
        if reason == "stop" and not (message.text or finish.may_be_empty):
            raise LLMError("The model finished without an answer.", code="empty_response")
        reply = Reply(
            message,
            reason,
            model=request.model,
            usage=finish.usage,
            params=request.params.shown(),
            served_model=finish.served_model,
            raw_finish_reason=finish.raw_reason,
            request_id=finish.request_id,
            logprobs=finish.logprobs,
            details=finish.details,
        )
        return reply.with_output(request.output)

    def _reason(self, finish: Finish) -> FinishReason:
        if finish.reason not in ("stop", "tool_calls"):
            return finish.reason
        # Some servers report a clean end for a reply that they cut at the limit.
        if finish.usage and finish.usage.output_tokens == self.request.params.max_tokens:
            return "length"
        if any(draft.kind == "call" for draft in self._drafts):
            return "tool_calls"
        if finish.reason == "tool_calls" and not finish.may_be_empty:
            raise LLMError("The server announced a tool call and sent none.", code="truncated")
        return finish.reason

    def _blocks(self, whole: bool) -> list[Block]:
        blocks: list[Block] = []
        ids: set[str] = set()
        for draft in self._drafts:
            text = draft.text.getvalue() + draft.held
            if draft.kind == "call":
                call_id = draft.id if draft.id and draft.id not in ids else _new_call_id()
                ids.add(call_id)
                raw = text if text.strip() else "{}"
                call = ToolCall(call_id, valid_unicode(draft.name), raw, state=draft.state)
                blocks.append(self._checked(call, whole))
            elif draft.kind == "opaque" and draft.state:
                blocks.append(Opaque(draft.state))
            elif draft.citations:
                blocks.append(Text(text, draft.state, draft.citations))
            elif text or draft.state:
                blocks.append((Text if draft.kind == "text" else Reasoning)(text, draft.state))
        return blocks

    def _checked(self, call: ToolCall, whole: bool) -> ToolCall:
        if not whole:
            message = "The reply was cut off, so this call may be incomplete and was not run."
            return replace(call, error=Problem("incomplete", message))
        for tool in self.request.tools:
            if tool.name == call.name:
                return tool.check(call)
        names = ", ".join(tool.name for tool in self.request.tools) or "none"
        message = f"There is no tool named {call.name[:100]!r}. The tools are: {names}."
        return replace(call, error=Problem("unknown_tool", message))


def _new_call_id() -> str:
    return f"call_{os.urandom(12).hex()}"


def _too_large(fault: str) -> LLMError:
    return LLMError(f"The {fault}. Ask for less, or set max_tokens.", code="too_large")
