"""Divide a model's window between input, output and a margin."""

from collections.abc import Mapping
from typing import Any

import msgspec

from llmbay import Host, LLMError, Request, Route

from .._settings import TokenSettings

_MOST_RESERVED = 32_768  # output tokens, when the caller has set no max_tokens


class Fitting(msgspec.Struct, frozen=True, kw_only=True):
    """Pass it in `context=[...]` to have that call fitted to the model that gets it."""

    scale: float = 1
    """Below 1, fit to this share of the budget or of the present size, whichever is less."""
    budget: int | None = None
    """The most input tokens, where that is to be less than the window allows."""
    summarize: bool = False
    """Have the model summarise the turns that would be dropped."""
    shorten_system: bool = False
    """As a last resort, shorten the system prompt."""

    def __post_init__(self) -> None:
        if not 0 < self.scale <= 1:
            raise LLMError("scale must be above 0 and at most 1.", code="invalid_request")
        if self.budget is not None and self.budget < 1:
            raise LLMError("budget must be a positive number of tokens.", code="invalid_request")


class Unfitted:
    """Pass one in `context=[...]` to exempt that call from the setting `tokens.fit`."""


def fitting_for(host: Host, context: Mapping[type, Any]) -> Fitting | None:
    """How a call with this context is fitted under the live settings, if it is."""
    settings: TokenSettings | None = host.generation.section("tokens")
    if settings is None:
        return None
    asked: Fitting | None = context.get(Fitting)
    if asked or not settings.fit or Unfitted in context:
        return asked
    return Fitting(summarize=settings.fit == "summarize")


class Window(msgspec.Struct, frozen=True):
    size: int | None
    max_input: int | None
    max_tokens: int | None
    """The max_tokens that the request would send."""
    reserved: int
    """The tokens that are kept free for output."""

    @classmethod
    def of(cls, request: Request, route: Route, model_id: str, named: int | None = None) -> Window:
        """`named` is the window that the server gave in an overflow error, if any."""
        facts = route.facts(model_id)
        size = least(facts.context_window, named)
        wanted = route.params(model_id, request.params).max_tokens
        # A default max_tokens may merely repeat the model's limit, and reserving that
        # would waste much of the window, or all of it.
        layers = (
            request.asked or request.params,
            route.settings.models.get(model_id),
            route.settings,
        )
        chosen = any(layer and layer.max_tokens for layer in layers)
        if wanted and (chosen or wanted != facts.max_output or size is None):
            reserved = wanted
        elif wanted and size and wanted <= size // 2:
            reserved = min(wanted, _MOST_RESERVED)
        else:
            reserved = min((size or 0) // 4, _MOST_RESERVED)
        return cls(size, facts.max_input, wanted, reserved)

    def room(self, margin: float) -> int | None:
        """The most input tokens, or None if the model's limits are not known."""
        return least(
            self.size and int(self.size * (1 - margin)) - self.reserved,
            self.max_input and int(self.max_input * (1 - margin)),
        )

    def max_tokens_after(self, input_tokens: int) -> int | None:
        """Lower max_tokens, as many servers refuse a request if it and the input do not fit."""
        if self.size is None or self.max_tokens is None:
            return self.max_tokens
        surely_free = self.size * 9 // 10 - 2 * input_tokens  # even if the count is far too low
        return min(self.max_tokens, max(self.reserved, surely_free))


def input_room(request: Request, route: Route, model_id: str) -> int | None:
    """How many input tokens the model takes beside this request's output, if that is known."""
    return Window.of(request, route, model_id).room(margin=0)


def least(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)
