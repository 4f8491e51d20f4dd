"""Hold a reply to `tool_choice`, which some servers accept and then ignore."""

from msgspec.structs import replace

from ..._core.errors import LLMError
from ..._tools.calls import Problem, ToolCall
from ..._tools.tool import VendorTool
from ..blocks import Block, Opaque
from ..reply import Reply
from ..request import Request


def held_to_tool_choice(request: Request, reply: Reply) -> Reply:
    """Raise if a call that was demanded is missing, and mark any call that was not allowed."""
    choice = request.params.tool_choice
    if choice in (None, "auto") or not reply.whole or "tool_choice" in request.params.extra_body:
        return reply
    blocks = reply.message.blocks

    def is_allowed(call: ToolCall) -> bool:
        return choice != "none" and choice in ("required", call.name)

    def marked(block: Block) -> Block:
        if not isinstance(block, ToolCall) or is_allowed(block):
            return block
        instead = "Answer without tools." if choice == "none" else f"Only {choice} may be."
        message = f"This tool may not be called now, and was not run. {instead}"
        return replace(block, error=Problem("unknown_tool", message))

    # The use of a vendor's tool is opaque, and does not stand in for a function that was named.
    names_function = any(t.name == choice and type(t) is not VendorTool for t in request.tools)
    vendor_met_it = not names_function and Opaque in map(type, blocks)
    if choice != "none" and not vendor_met_it and not any(map(is_allowed, reply.tool_calls)):
        raise LLMError(
            f"tool_choice is {choice!r}, but {request.model} made no such call. Its server may "
            "ignore tool_choice; use another, or leave tool_choice out.",
            code="invalid_output",
        )
    return reply.replace(message=replace(reply.message, blocks=tuple(map(marked, blocks))))
