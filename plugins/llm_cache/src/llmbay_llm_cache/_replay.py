"""Turn a stored reply back into what a live attempt would have given."""

from collections.abc import Iterator

from msgspec.structs import replace

from llmbay import (
    Block,
    Delta,
    Reasoning,
    ReasoningDelta,
    Reply,
    Request,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
)


def revived(stored: Reply, request: Request) -> Reply:
    """Tool calls are checked anew, since a function's validators are not part of its schema."""
    tools = {tool.name: tool for tool in request.tools}

    def checked(block: Block) -> Block:
        if isinstance(block, ToolCall) and block.error is None:
            return tools[block.name].check(block)
        return block

    message = replace(stored.message, blocks=tuple(map(checked, stored.message.blocks)))
    return stored.replace(message=message, params=request.params.shown(), cached=True, spent=())


def deltas(reply: Reply) -> Iterator[Delta]:
    """One for each block."""
    calls = 0
    for block in reply.message.blocks:
        if isinstance(block, ToolCall):
            yield ToolCallDelta(calls, block.raw, block.id, block.name, block.state)
            calls += 1
        elif isinstance(block, Text) and block.text:
            yield TextDelta(block.text)
        elif isinstance(block, Reasoning) and block.text:
            yield ReasoningDelta(block.text)


def is_sound(reply: Reply) -> bool:
    """It is whole, and asking again could do no better."""
    return reply.whole and not any(call.error for call in reply.tool_calls)
