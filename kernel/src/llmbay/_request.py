"""A request as middleware sees it, and a call as a backend sees it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

import msgspec
import pydantic

from ._convert import Input, to_messages
from ._errors import LLMError
from ._messages import Message
from ._output import Output, to_output
from ._params import NO_PARAMS, Params
from ._routes import ModelFacts, Route
from ._settings import faults
from ._tools import Tool, ToolLike, to_tools

if TYPE_CHECKING:
    from ._credentials import Secret
    from ._host import Host


class Options(TypedDict, total=False):
    """The keyword arguments of `complete` and `stream`."""

    model: str | None
    system: str | None
    tools: Iterable[ToolLike] | None
    output: Any
    context: Iterable[object]
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    stop: str | Sequence[str] | None
    seed: int | None
    reasoning_effort: str | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    extra_body: Mapping[str, Any] | None
    extra_headers: Mapping[str, str] | None


class Request(msgspec.Struct, frozen=True):
    messages: tuple[Message, ...]
    model: str
    """`route/model-id`."""
    tools: tuple[Tool, ...] = ()
    params: Params = NO_PARAMS
    """What the caller asked for; at the attempt stage, with the defaults filled in."""
    output: Output | None = None
    restartable: bool = True
    """Middleware may start over after a delta, provided that it yields `Restart` first."""
    context: dict[type, Any] = {}
    """Objects that plugins hand each other, keyed by class and base classes. Never sent."""
    appended: int = 0
    """How many of the last messages middleware has added to the caller's latest turn."""
    has_fallback: bool = False
    """Another model will be tried if this one is unavailable, so it is not worth waiting for."""
    pinned: Route | None = None

    @classmethod
    def build(
        cls, given: Input, default_model: str | None = None, /, **options: Unpack[Options]
    ) -> Self:
        """Convert and check a caller's arguments."""
        messages = to_messages(given)
        if not messages:
            raise LLMError("There is nothing to send. Pass a prompt.", code="invalid_request")
        if system := options.pop("system", None):
            if not isinstance(system, str):
                raise LLMError("system= takes one string. Join its parts.", code="invalid_request")
            messages.insert(0, Message.system(system))
        model = options.pop("model", None) or default_model
        if not model:
            raise LLMError(
                'No model was named. Pass model="route/model-id", or set `model` in the settings.',
                code="no_route",
            )
        tools = to_tools(options.pop("tools", None) or ())
        output = to_output(options.pop("output", None))
        context = {
            kind: item for item in options.pop("context", ()) for kind in type(item).__mro__[:-1]
        }
        return cls(tuple(messages), model, tools, _params(options), output, context=context)

    @property
    def model_id(self) -> str:
        return self.model.partition("/")[2]

    @property
    def route(self) -> Route:
        """The route of this attempt, which stays the same to its end."""
        if self.pinned is None:
            raise AttributeError(
                "No route is pinned at the call stage. Use stage='attempt', "
                "or host.generation.route(request.model)."
            )
        return self.pinned

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        """Leaves out what plugins hand each other, which is not known to be fit for a log."""
        shown = (name for name in self.__struct_fields__ if name not in ("context", "pinned"))
        return [(name, getattr(self, name)) for name in shown]

    def __repr__(self) -> str:
        return f"Request({', '.join(f'{name}={value!r}' for name, value in self.__rich_repr__())})"

    def __reduce__(self) -> tuple[Any, ...]:
        sent = self.messages, self.model, self.tools, self.params, self.output, self.restartable
        return Request, sent


def _params(given: Mapping[str, Any]) -> Params:
    try:
        return Params.model_validate(given) if given else NO_PARAMS
    except pydantic.ValidationError as error:
        path, message = faults(error)[0]
        raise LLMError(
            f"Parameter {'.'.join(map(str, path))}: {message.rstrip('.')} "
            "(a provider's own parameters go in extra_body).",
            code="invalid_request",
        ) from None


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A route with the key that was resolved for it."""

    route: Route
    key: Secret | None
    host: Host = field(repr=False)


@dataclass(frozen=True, slots=True)
class Call(Endpoint):
    """Everything that a backend needs for one attempt, so that it holds no configuration."""

    request: Request

    @property
    def facts(self) -> ModelFacts:
        return self.route.facts(self.request.model_id)
