"""The section's routes, and one attempt on them."""

from __future__ import annotations

from collections.abc import AsyncGenerator

from llmbay import Call, Endpoint, Event, LLMError, ModelFacts, Route, Section, hookimpl
from llmbay_llm_http import Post, ask, list_models, own_route, with_urls, without_state

from ._history import has_lost_binding
from ._models import EVERY_MODEL, MODELS, SUGGESTED, Thinking
from ._request import VERSION, encode_request
from ._settings import AnthropicSettings
from ._stream import MessagesDecoder

# Anthropic asks for a stream where an answer could take ten minutes, at 128,000 tokens an hour.
_MOST_IN_ONE_BODY = 128_000 // 6


class Anthropic:
    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("anthropic", AnthropicSettings, model_keys={"thinking": Thinking})

    @hookimpl
    def llmbay_routes(self, settings: AnthropicSettings) -> list[Route]:
        own = Route("anthropic", settings, MODELS, EVERY_MODEL, suggested_model=SUGGESTED)
        further = [
            Route(name, given, MODELS, EVERY_MODEL) for name, given in settings.routes.items()
        ]
        return with_urls(own_route(own, "ANTHROPIC", "https://api.anthropic.com"), further)

    @hookimpl
    def llmbay_stream(self, call: Call) -> AsyncGenerator[Event, None]:
        return _attempt(call, has_lost_binding(call.request))

    @hookimpl
    async def llmbay_models(self, endpoint: Endpoint) -> dict[str, ModelFacts]:
        headers = {"anthropic-version": VERSION}
        return await list_models(endpoint, _path(endpoint, "/models"), "after_id", headers)


def _attempt(call: Call, unbound: bool) -> AsyncGenerator[Event, None]:
    def instead(refusal: LLMError) -> AsyncGenerator[Event, None] | None:
        # The newest models refuse thinking once the history before it has been edited. The
        # protocol's way on is to ask again, and from then on, letting the server drop it.
        if not unbound and "bound to a different conversation" in str(refusal):
            model = call.request.model
            message = f"The history was edited, so {model} goes on without its earlier reasoning."
            call.host.record("reasoning_dropped", message, model=model)
            return _attempt(call, unbound=True)
        amended = without_state(call) if "Invalid `signature`" in str(refusal) else None
        return _attempt(amended, unbound) if amended else None

    def write(streams: bool) -> Post:
        body, headers = encode_request(call, unbound, streams)
        return Post(_path(call, "/messages"), body, MessagesDecoder(unbound), headers, instead)

    return ask(
        call, write, prefers_stream=(call.request.params.max_tokens or 0) > _MOST_IN_ONE_BODY
    )


def _path(endpoint: Endpoint, name: str) -> str:
    """People copy the base URL both with and without its `/v1`."""
    return name if str(endpoint.route.base_url).endswith("/v1") else f"/v1{name}"
