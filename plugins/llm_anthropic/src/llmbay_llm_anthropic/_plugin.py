"""The section's routes. What a call needs is imported when the first one is made."""

from collections.abc import AsyncGenerator

from llmbay import Call, Endpoint, Event, ModelFacts, Route, Section, hookimpl
from llmbay_llm_http import own_route, with_urls
lazy from llmbay_llm_http import list_models

from ._models import EVERY_MODEL, MODELS, SUGGESTED, Thinking
from ._presets import preset_of, with_preset
from ._settings import PROTOCOL, AnthropicRoute, AnthropicSettings, path_to
lazy from ._attempt import stream_messages
lazy from ._request import VERSION


class Anthropic:
    """The backend of the `anthropic` routes."""

    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section(
            "anthropic", AnthropicSettings, model_keys={"thinking": Thinking}, gives_way=True
        )

    @hookimpl
    def llmbay_routes(self, settings: AnthropicSettings) -> list[Route]:
        own = Route(
            "anthropic", settings, MODELS, EVERY_MODEL, suggested_model=SUGGESTED, protocol=PROTOCOL
        )
        further = [_route(name, given) for name, given in settings.routes.items()]
        if settings.preset:
            return with_urls(_route("anthropic", settings), further)
        return with_urls(own_route(own, "ANTHROPIC", "https://api.anthropic.com"), further)

    @hookimpl
    def llmbay_stream(self, call: Call) -> AsyncGenerator[Event]:
        return stream_messages(call)

    @hookimpl
    async def llmbay_models(self, endpoint: Endpoint) -> dict[str, ModelFacts]:
        if preset_of(endpoint):
            return {}  # No cloud has this protocol's list of models.
        headers = {"anthropic-version": VERSION}
        return await list_models(endpoint, path_to(endpoint, "/models"), "after_id", headers)


def _route(name: str, given: AnthropicRoute) -> Route:
    route = Route(name, given, MODELS, EVERY_MODEL, protocol=PROTOCOL)
    return with_preset(route, given.preset) if given.preset else route
