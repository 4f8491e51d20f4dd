"""Check that every tool call in a history has its result, before anything is sent."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from .._core.errors import LLMError
from .._tools.calls import ToolCall
from .blocks import Block, Opaque, ToolResult
from .messages import Message


def paired(messages: tuple[Message, ...], first_position: int = 0) -> tuple[Message, ...]:
    """The history as it is to be sent: calls and results matched, and no call id used twice."""
    waiting: dict[str, int] = {}
    ids: list[str] = []
    for position, message in enumerate(messages, first_position):
        if waiting and message.role != "tool" and not _is_opaque(message):
            break
        for block in message.blocks:
            if type(block) is ToolCall:
                if block.id in waiting:
                    raise _refusal(position, f"has two calls with the id {block.id!r}. Rename one")
                waiting[block.id] = position
                ids.append(block.id)
            elif type(block) is ToolResult and waiting.pop(block.call_id, None) is None:
                raise _refusal(
                    position,
                    f"is a result for {block.call_id!r}, but no such call is waiting for one. "
                    "Put it straight after the assistant message with that call, or remove it",
                )
    for call_id, position in waiting.items():
        raise _refusal(
            position,
            f"has the tool call {call_id!r}, but no result follows. "
            "Add Message.tool_result(call, ...) straight after it",
        )
    return messages if len(set(ids)) == len(ids) else _with_unique_ids(messages)


def _is_opaque(message: Message) -> bool:
    """The result of a vendor's own kind of call may stand among the other results."""
    return set(map(type, message.blocks)) == {Opaque}


def _refusal(position: int, fault: str) -> LLMError:
    return LLMError(f"messages[{position}] {fault}. Nothing was sent.", code="invalid_request")


def _with_unique_ids(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Some servers number calls afresh in each turn, and others refuse a repeated id."""
    uses: Counter[str] = Counter()
    unique = []
    for message in messages:
        counts = []
        for block in message.blocks:
            if type(block) is ToolCall:
                uses[block.id] += 1
                counts.append(uses[block.id])
            else:
                counts.append(uses[block.call_id] if type(block) is ToolResult else 1)
        if max(counts, default=1) > 1:
            # Remembered, or its encoding would be lost at every step.
            if (key := (_renamed, *counts)) not in message.memo:
                blocks = tuple(map(_renamed, message.blocks, counts, strict=True))
                message.memo[key] = replace(message, blocks=blocks)
            message = message.memo[key]
        unique.append(message)
    return tuple(unique)


def _renamed(block: Block, use: int) -> Block:
    if use > 1 and isinstance(block, ToolCall):
        return replace(block, id=f"{block.id}-use{use}")
    if use > 1 and isinstance(block, ToolResult):
        return replace(block, call_id=f"{block.call_id}-use{use}")
    return block
