"""Chat as an operation: how a request is fitted to its route, and who answers it."""

from __future__ import annotations

from .._core.errors import LLMError
from .._core.operations import Operation
from .messages import Message
from .needs import lacking
from .request import Request
from .tidying import assembler_for


def _prepared(request: Request) -> Request:
    """The request with its route's defaults, unless the model is known not to take it."""
    route = request.route
    if lacks := lacking(request, route, request.model_id):
        raise LLMError(
            f"{request.model} does not take: {'; '.join(lacks)}. Nothing was sent. Change the "
            "request or the model or, if this is out of date, correct it under `models:`.",
            code="unsupported",
        )
    params = route.params(request.model_id, request.params)
    choice = params.tool_choice
    if choice not in (None, "auto", "none") and not any(
        choice in ("required", tool.name) for tool in request.tools
    ):
        raise LLMError(
            f"tool_choice is {choice!r}, but no such tool was given. Pass it in tools=.",
            code="invalid_request",
        )
    if not request.tools and (choice or params.parallel_tool_calls is not None):
        params = params.model_copy(update={"tool_choice": None, "parallel_tool_calls": None})
    messages = request.messages
    if request.output and not route.facts(request.model_id).json_schema:
        # Also where nobody knows: some servers accept a schema and then ignore it.
        turns = next((i for i, m in enumerate(messages) if m.role != "system"), len(messages))
        instruction = Message.system(request.output.instruction)
        messages = (*messages[:turns], instruction, *messages[turns:])
    return request.replace(messages=messages, params=params)


CHAT = Operation("chat", "llmbay_stream", _prepared, assembler_for)
