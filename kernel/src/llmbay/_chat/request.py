"""A chat request, and how it is made from the caller's arguments."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypedDict, Unpack

from .._core.credentials import Secret
from .._core.errors import LLMError
from .._core.host import Host
from .._core.operations import BaseRequest
from .._core.options import take_own_endpoint, to_context, to_deadline, to_params, to_tenant
from .._core.params import NO_PARAMS, Params
from .._tools.convert import ToolLike, to_tools
from .._tools.output import Output, Outputs
from .._tools.remembered import Remembered
from .._tools.tool import Tool
from .convert import Input, to_messages
from .keywords import refuse_wrong_keywords
from .messages import Message


class Options(TypedDict, total=False):
    """The keyword arguments of `complete` and `stream`. From `max_tokens` on, see `Params`."""

    model: str | None
    """`route/model-id` or `task/NAME`. By default it is the `model` setting."""
    system: str | Sequence[Mapping[str, Any]] | None
    """The system prompt."""
    tools: Iterable[ToolLike] | None
    """Typed functions, `Tool` objects, or any vendor's dicts."""
    output: Any
    """A type, a JSON Schema or a `response_format`. The checked value is `reply.output`."""
    context: Iterable[object]
    """Objects for plugins, such as the cache's `Fresh()`. They are never sent."""
    timeout: float | None
    """Seconds for the whole call, waits and retries included."""
    tenant: str | None
    """The customer for whom the call is made, in up to 200 characters. It is not sent."""
    api_key: str | Secret | None
    """Replaces the route's key for this call. An empty one is refused."""
    base_url: str | None
    """Sends this call there, in the route's protocol, and never with the route's key."""
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    frequency_penalty: float | None
    presence_penalty: float | None
    user: str | None
    stop: str | Sequence[str] | None
    seed: int | None
    logprobs: int | None
    reasoning_effort: str | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    extra_body: Mapping[str, Any] | None
    extra_headers: Mapping[str, str] | None


class Request(BaseRequest, frozen=True):
    """A chat request, as middleware and backends get it."""

    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()
    params: Params = NO_PARAMS
    """What the caller asked for; at the attempt stage, with the defaults filled in."""
    output: Output | None = None
    appended: int = 0
    """How many of the last messages middleware has added to the caller's latest turn."""
    wants_deltas: bool = True
    """The caller reads the answer as it comes. If not, a backend may fetch it in one piece."""
    asked: Params | None = None
    """At the attempt stage, `params` as they were before the defaults were filled in."""

    @classmethod
    def build(cls, host: Host, given: Input, /, **options: Unpack[Options]) -> Self:
        """Convert and check a caller's arguments."""
        messages = to_messages(given, host)
        if not messages:
            raise LLMError("There is nothing to send. Pass a prompt.", code="invalid_request")
        if system := options.pop("system", None):
            messages.insert(0, _system(system))
        named = options.pop("model", None) or None
        model = named or host.generation.model
        if not model:
            raise LLMError(
                'No model was named. Pass model="route/model-id", or set `model` in the settings.',
                code="no_route",
            )
        own = take_own_endpoint(options, host, model, named)
        tools = to_tools(wanted, host) if (wanted := options.pop("tools", None)) else ()
        if (output := options.pop("output", None)) is not None:
            output = host.per_kernel(Outputs).convert(output)
        deadline = to_deadline(options.pop("timeout", None))
        tenant = to_tenant(options.pop("tenant", None))
        context = to_context(options.pop("context", ()))
        try:
            # Most programs pass the same numbers each time, and checking them is slow.
            is_plain = all(type(value) in (int, float, str) for value in options.values())
            params = (host.per_kernel(_known_params) if is_plain else to_params)(options)
        except LLMError:
            refuse_wrong_keywords(options, Options.__optional_keys__)
            raise
        return cls(
            tuple(messages),
            tools,
            params,
            output,
            model=model,
            context=context,
            deadline=deadline,
            tenant=tenant,
            own=own,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        make = partial(
            Request,
            model=self.model,
            restartable=self.restartable,
            wants_deltas=self.wants_deltas,
            tenant=self.tenant,
        )
        return make, (self.messages, self.tools, self.params, self.output)


def _system(given: object) -> Message:
    if isinstance(given, str):
        return Message.system(given)
    if not isinstance(given, (list, tuple)) or not all(isinstance(p, Mapping) for p in given):
        raise LLMError(
            "system= takes one string, or a list of text parts as dicts. Join other pieces.",
            code="invalid_request",
        )
    return to_messages({"role": "system", "content": given})[0]


def _known_params() -> Callable[[Any], Params]:
    return Remembered(to_params)
