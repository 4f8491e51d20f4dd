"""Chat as an operation: how a request is fitted to its route, and who answers it."""

import msgspec

from .._core.errors import LLMError
from .._core.operations import Operation
from .._core.params import Params
from .._tools.tool import Tool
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
    if choice == "none" and not request.tools and "tools" in params.extra_body:
        # No choice is sent without tools of the caller's, so the server's are left out instead.
        extras = {name: value for name, value in params.extra_body.items() if name != "tools"}
        params = params.model_copy(update={"extra_body": extras})
    if not request.tools and (choice or params.parallel_tool_calls is not None):
        params = params.model_copy(update={"tool_choice": None, "parallel_tool_calls": None})
    messages = request.messages
    if request.output and not _is_held_to_schema(request):
        # Also where nobody knows: some servers accept a schema and then ignore it.
        turns = next((i for i, m in enumerate(messages) if m.role != "system"), len(messages))
        instruction = Message.system(request.output.instruction)
        messages = (*messages[:turns], instruction, *messages[turns:])
    if params.max_tokens and not request.params.max_tokens and _cap_may_overflow(request, params):
        params = params.model_copy(update={"max_tokens": None})
    return request.replace(messages=messages, params=params, asked=request.params)


def _is_held_to_schema(request: Request) -> bool:
    facts = request.route.facts(request.model_id)
    return bool(facts.json_schema) and not (request.tools and facts.schema_with_tools is False)


def _cap_may_overflow(request: Request, params: Params) -> bool:
    """Whether a max_tokens that only repeats the model's limit might not fit beside the prompt.

    Many servers refuse such a request, and with no max_tokens they use the room that is left.
    """
    route = request.route
    facts = route.facts(request.model_id)
    needs_a_cap = route.every_model.max_tokens is not None
    if needs_a_cap or not facts.context_window or params.max_tokens != facts.max_output:
        return False
    sizes = [m.memo.get(_most_tokens) or _most_tokens(m) for m in request.messages]
    sizes += [tool.memo.get(_most_tokens) or _most_tokens(tool) for tool in request.tools]
    if request.output:
        sizes.append(len(request.output.instruction))
    return sum(sizes) + (params.max_tokens or 0) > facts.context_window


def _most_tokens(item: Message | Tool) -> int:
    """A token is at least one byte."""
    parts = item if isinstance(item, Message) else (item.name, item.description, item.parameters)
    size = item.memo[_most_tokens] = len(msgspec.json.encode(parts))
    return size


CHAT = Operation("chat", "llmbay_stream", _prepared, assembler_for)
"""What `complete` and `stream` perform, unless a call has an `Operation` in its `context=`."""
