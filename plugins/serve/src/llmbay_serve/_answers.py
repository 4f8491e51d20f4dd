"""Give a client the answer that came out of the chain, in its own protocol.

The server's own bytes are used for as long as they are known to say what middleware has let
through. From the first difference on, the answer is written anew.
"""

import os
from collections import deque
from operator import attrgetter
from typing import Any

import msgspec

from llmbay import Block, Opaque, Reasoning, Reply, Text, TextDelta, ToolCall, Usage
from llmbay_answer_writers import AnswerWriter, writer_for
from llmbay_llm_http import Tape

from ._json import parse
from ._playback import Playback, Said
from ._reading import Asked
from ._refusal import Refusal
from ._signatures import MARK, signature_for
from ._text_notes import passages, write_citations, write_logprobs, write_passage

_SHOWN = attrgetter("message", "finish_reason", "logprobs")
_ENDINGS_OF_MESSAGES = {
    "stop_sequence": "stop",
    "pause_turn": "length",
    "model_context_window_exceeded": "length",
}


def whole_answer(asked: Asked, reply: Reply) -> bytes:
    for tape in asked.forwarded.tapes:
        if tape.body and _is_unchanged(tape, reply):
            return tape.body
    writer = _writer(asked, reply.served_model or reply.model)
    signature, blocks = _signature(asked, reply), reply.message.blocks
    thoughts = [block for block in blocks if type(block) is Reasoning and block.text]
    waiting, is_as_made = deque(passages(reply)), _is_as_made(reply, asked.forwarded.replies)
    for block in blocks:
        if isinstance(block, Text):
            _, passage = waiting.popleft()
            write_passage(writer, block, passage, is_refusal=reply.finish_reason == "refusal")
            if not waiting:
                write_logprobs(writer, reply, reply.text, is_as_made)
        elif isinstance(block, Reasoning) and block.text:
            writer.reasoning(block.text)
            if signature and block is thoughts[-1]:
                writer.sign(signature)
        elif fields := _own_block(asked, block):
            writer.own_block(fields)
    _end(writer, asked, reply, None if thoughts else signature)
    # A client may refer to the answer by its vendor's id.
    own_id = reply.details.get("id") if _has_own_protocol(asked, reply) else None
    return msgspec.json.encode(writer.body() | ({"id": own_id} if own_id else {}))


class StreamedAnswer:
    """Text and reasoning go out as they come. Tool calls wait for the end of the answer, where a
    guard may yet change them, and where it is known whether they are whole."""

    def __init__(self, asked: Asked) -> None:
        self._asked = asked
        self._playback: Playback | None = None
        self._writer: AnswerWriter | None = None
        self._texts: list[str] = []
        self._thoughts: list[str] = []
        self._begun: set[tuple[object, ...]] = set()
        """The blocks that went out in the server's own events."""

    @property
    def more_is_at_hand(self) -> bool:
        """The next delta has arrived already, so one write can carry both."""
        return self._writer is None and self._playback is not None and self._playback.has_more

    def add(self, delta: Said) -> bytes:
        (self._texts if type(delta) is TextDelta else self._thoughts).append(delta.text)
        if self._writer is None:
            if self._playback is None and (tapes := self._asked.forwarded.tapes):
                self._playback = Playback(tapes[-1], self._asked)
            if self._playback and (frames := self._playback.confirm(delta)) is not None:
                return frames
        writer = self._writer or self._take_over()
        _say(writer, delta)
        return writer.take()

    def end(self, reply: Reply) -> bytes:
        if self._writer is None:
            tapes = [tape for tape in self._asked.forwarded.tapes if _is_unchanged(tape, reply)]
            playback = self._playback or (Playback(tapes[0], self._asked) if tapes else None)
            if playback and playback.tape in tapes and (rest := playback.rest()):
                return rest
        writer = self._writer or self._take_over()
        made = self._asked.forwarded.replies
        thought = _unsent(self._thoughts, reply.reasoning, [each.reasoning for each in made])
        text = _unsent(self._texts, reply.text, [each.text for each in made])
        if thought and not self._texts:
            writer.reasoning(thought)
        if text:
            writer.text(text)
        write_citations(writer, reply)
        shown = "".join([*self._texts, text])
        is_shown_whole = "".join([*self._thoughts, thought]).split() == reply.reasoning.split()
        is_as_made = is_shown_whole and shown == reply.text and _is_as_made(reply, made)
        write_logprobs(writer, reply, shown, is_as_made)
        for block in reply.message.blocks:
            if (fields := _own_block(self._asked, block)) and _identity(fields) not in self._begun:
                writer.own_block(fields)
        # A signature holds the reasoning, so it must not bring back what a delta was rid of.
        _end(writer, self._asked, reply, _signature(self._asked, reply) if is_shown_whole else None)
        return writer.take() + writer.closing_line

    def _take_over(self) -> AnswerWriter:
        writer = self._writer = _writer(self._asked, str(self._asked.model))
        if self._playback:
            writer.events += self._playback.opening()
        sent = self._playback.sent() if self._playback else []
        if sent:
            writer.resume(sent)
            self._begun = {_identity(e.get("content_block") or e.get("item") or {}) for e in sent}
        else:
            writer.start(Usage(0, 0))
        for delta in self._playback.unsent if self._playback else ():
            _say(writer, delta)
        return writer


def _own_block(asked: Asked, block: Block) -> dict[str, Any] | None:
    """The fields of a block that only the client's protocol has, such as a search by the server."""
    if isinstance(block, Opaque) and block.state.protocol == asked.forwarded.protocol:
        return dict(parse(block.state.data.encode()))
    return None


def _identity(block: dict[str, Any]) -> tuple[object, ...]:
    return block.get("type"), block.get("id") or block.get("tool_use_id")


def _has_own_protocol(asked: Asked, reply: Reply) -> bool:
    return any(tape.request.model == reply.model for tape in asked.forwarded.tapes)


def _unsent(pieces: list[str], final: str, as_made: list[str]) -> str:
    """What is left to send of the text, or the reasoning, that came out of the chain as `final`."""
    if pieces and final in as_made:
        return ""  # If the deltas were changed, they are what a reader of the stream is to get.
    sent = "".join(pieces)
    if not final.startswith(sent):
        message = "The answer was changed after its text had been streamed. Discard that text."
        raise Refusal(502, message, "answer_changed")
    return final[len(sent) :]


def _signature(asked: Asked, reply: Reply) -> str | None:
    """Reasoning that middleware has changed gets none, since its state may hold the old text."""
    as_made = [each.reasoning for each in asked.forwarded.replies]
    is_changed = as_made and reply.reasoning not in (*as_made, "".join(as_made))
    return None if is_changed else signature_for(reply.message)


def _is_unchanged(tape: Tape, reply: Reply) -> bool:
    return tape.reply is not None and _is_as_made(reply, [tape.reply])


def _is_as_made(reply: Reply, made: list[Reply]) -> bool:
    return _SHOWN(reply) in map(_SHOWN, made)


def _writer(asked: Asked, model: str) -> AnswerWriter:
    if asked.wants_several:
        message = "Several answers (`n`) can only be passed on as the server wrote them. Use n=1."
        raise Refusal(400, message)
    writer = writer_for(asked.forwarded.protocol, model, os.urandom(12).hex())
    writer.default_signature = MARK
    return writer


def _say(writer: AnswerWriter, delta: Said) -> None:
    (writer.text if type(delta) is TextDelta else writer.reasoning)(delta.text)


def _end(writer: AnswerWriter, asked: Asked, reply: Reply, signature: str | None) -> None:
    protocol = asked.forwarded.protocol
    if signature:
        writer.sign(signature)
    # In no protocol can every client tell a cut call from a whole one, so it is left out.
    for call in reply.tool_calls if reply.whole else ():
        if protocol == "anthropic":
            _refuse_unless_object(call)
        writer.call(call.id, call.name)
        writer.arguments(call.raw)
    usage = reply.usage
    if protocol == "anthropic":
        usage = usage or Usage(0, 0)  # Its SDK fails without one.
        if _ENDINGS_OF_MESSAGES.get(raw := reply.raw_finish_reason or "") == reply.finish_reason:
            sequence = reply.details.get("stop_sequence")
            writer.own_ending = {"stop_reason": raw, "stop_sequence": sequence}
    elif protocol == "chat" and asked.streams:
        usage = usage if asked.wants_usage else None
    writer.end(reply.finish_reason, usage)


def _refuse_unless_object(call: ToolCall) -> None:
    try:
        msgspec.json.decode(call.raw, type=dict[str, msgspec.Raw])
    except ValueError, RecursionError:
        message = (
            f"The model called {call.name[:100]!r} with arguments that are not a JSON object, "
            "which Messages cannot carry. Ask again."
        )
        raise Refusal(502, message) from None
