"""The section's routes, and one attempt on them."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import aclosing

from llmbay import Call, Endpoint, Event, LLMError, ModelFacts, Route, Section, hookimpl
from llmbay_llm_http import list_models, own_route, stream, with_urls

from ._history import has_lost_binding
from ._models import EVERY_MODEL, MODELS, SUGGESTED, Thinking
from ._request import VERSION, encode_request
from ._settings import AnthropicSettings
from ._stream import MessagesDecoder


class Anthropic:
    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("anthropic", AnthropicSettings, model_keys={"thinking": Thinking})

    @hookimpl
    def llmbay_routes(self, settings: AnthropicSettings) -> list[Route]:
        own = own_route(settings, "ANTHROPIC", "https://api.anthropic.com")
        further = [
            Route(name, given, MODELS, EVERY_MODEL) for name, given in settings.routes.items()
        ]
        return with_urls(
            Route("anthropic", own, MODELS, EVERY_MODEL, suggested_model=SUGGESTED), further
        )

    @hookimpl
    async def llmbay_stream(self, call: Call) -> AsyncIterator[Event]:
        # The newest models refuse thinking once the history before it has been edited. The
        # protocol's way on is to ask again, and from then on, letting the server drop it.
        for unbound in (True,) if has_lost_binding(call.request) else (False, True):
            body, headers = encode_request(call, unbound)
            events = stream(call, _path(call, "/messages"), body, MessagesDecoder(unbound), headers)
            try:
                async with aclosing(events):
                    async for event in events:
                        yield event
                return
            except LLMError as error:
                if unbound or "bound to a different conversation" not in str(error):
                    raise
            model = call.request.model
            message = f"The history was edited, so {model} goes on without its earlier thinking."
            call.host.record("thinking_dropped", message, model=model)

    @hookimpl
    async def llmbay_models(self, endpoint: Endpoint) -> dict[str, ModelFacts]:
        headers = {"anthropic-version": VERSION}
        return await list_models(endpoint, _path(endpoint, "/models"), "after_id", headers)


def _path(endpoint: Endpoint, name: str) -> str:
    """People copy the base URL both with and without its `/v1`."""
    return name if str(endpoint.route.base_url).endswith("/v1") else f"/v1{name}"
