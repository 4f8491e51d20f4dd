"""Carry a model's signed reasoning through a client that speaks another protocol.

The client gets one signature of ours for each answer. It holds the answer's outline: the reasoning
and provider state whole, and only the places of the text and calls, which the client has itself.
"""

import base64
import re
from collections.abc import Iterator

import msgspec

from llmbay import Block, LLMError, Message, Opaque, Reasoning, Text, ToolCall

from ._json import parse
from ._reach import Reach, reach_of_entry
from ._refusal import Refusal

MARK = "llmbay-1."
"""By itself, it signs reasoning that the outline of the same answer speaks for, or a citation
from another vendor, which the client's own would refuse."""
_OURS = re.compile(rf'"{re.escape(MARK)}([A-Za-z0-9_=-]*)"')


class _Outline(msgspec.Struct):
    message: Message
    lengths: list[int]
    """Of its text blocks."""


def signature_for(message: Message) -> str | None:
    """None where no model would miss anything: it has no state, or is a finished plain answer."""
    if not (
        (message.reasoning or message.tool_calls) and any(map(_is_needed_back, message.blocks))
    ):
        return None
    lengths = [len(block.text) for block in message.blocks if type(block) is Text]
    outline = _Outline(message.replace(blocks=tuple(map(_emptied, message.blocks))), lengths)
    return MARK + base64.urlsafe_b64encode(msgspec.json.encode(outline)).decode()


def _is_needed_back(block: Block) -> bool:
    state = getattr(block, "state", None)
    # The text and calls of Responses have only ids, which mean nothing without its reasoning.
    return bool(state and (state.protocol != "responses" or type(block) not in (Text, ToolCall)))


def _emptied(block: Block) -> Block:
    if isinstance(block, Text):
        return Text("", block.state)
    return ToolCall(block.id, "", state=block.state) if isinstance(block, ToolCall) else block


def is_signed_by_us(message: Message) -> bool:
    return bool(_signatures(message))


def _signatures(message: Message) -> list[str]:
    states = [block.state for block in message.blocks if isinstance(block, (Reasoning, Text))]
    return [found for state in states if state for found in _OURS.findall(state.data)]


def restored(echo: Message) -> tuple[Message, Reach]:
    """The answer as its model gave it, with the text and calls that the client has sent back."""
    said = tuple([b for b in echo.blocks if type(b) not in (Reasoning, Opaque)])
    signatures = list(filter(None, _signatures(echo)))
    if not signatures:
        thought = (Reasoning(echo.reasoning),) if echo.reasoning else ()
        return echo.replace(blocks=(*thought, *said), native=False), ()
    outlines = list(map(_outline, signatures))
    shape = [block for outline in outlines for block in outline.message.blocks]
    lengths = [length for outline in outlines for length in outline.lengths]
    calls = {call.id: call.replace(state=None) for call in echo.tool_calls}
    text, blocks = echo.text, list[Block]()
    # Text that was edited, or marked for the prompt cache, stays as the client has it.
    fits = sum(lengths) == len(text) and not any(b.extra for b in said if type(b) is Text)
    edited = [] if fits else [Text(b.text, extra=b.extra) for b in said if type(b) is Text]
    for block in shape:
        if type(block) in (Text, ToolCall):
            blocks, edited = [*blocks, *edited], []
        if isinstance(block, ToolCall):
            blocks += [calls.pop(block.id).replace(state=block.state)] if block.id in calls else []
        elif not isinstance(block, Text):
            blocks.append(block)
        elif fits and lengths:
            length = lengths.pop(0)
            blocks.append(Text(text[:length], block.state))
            text = text[length:]
    message = Message("assistant", (*blocks, *edited, *calls.values()), outlines[-1].message.model)
    return message, tuple([each for block in shape for each in _reach(block)])


def _reach(block: Block) -> Iterator[tuple[str, str]]:
    """Anyone can write an outline, so what it holds is checked like the rest of the request."""
    for state in filter(None, (getattr(block, "state", None), block.extra)):
        fields = parse(state.data.encode())
        if type(block) in (Text, ToolCall) and isinstance(fields, dict):
            # Its id is not alone: it is sent with the text or call that the client has brought.
            fields = {"role": "assistant", "content": "the client's"} | fields
        yield from reach_of_entry(fields)


def _outline(signature: str) -> _Outline:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(signature), type=_Outline)
    except ValueError, LLMError:
        message = "A reasoning signature is damaged. Send it back as it came, or leave it out."
        raise Refusal(400, message) from None
