"""The section's routes. What a call needs is imported when the first one is made."""

from collections.abc import AsyncGenerator, Awaitable

from llmbay import Call, Embeddings, Endpoint, Event, ModelFacts, Route, Section, hookimpl
from llmbay_llm_http import own_route, with_urls
lazy from llmbay_llm_http import list_models, on_cloud

from ._models import EVERY_MODEL, EVERY_MODEL_ON_VERTEX, MODELS, SUGGESTED, read_page
from ._settings import GeminiRoute, GeminiSettings, is_on_vertex, path_to
lazy from ._attempt import stream_content
lazy from ._embeddings import embed
lazy from ._vertex_embeddings import embed_on_vertex

_PUBLIC_URL = "https://generativelanguage.googleapis.com/v1beta"


class Gemini:
    """The backend of the `gemini` routes."""

    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("gemini", GeminiSettings, gives_way=True)

    @hookimpl
    def llmbay_routes(self, settings: GeminiSettings) -> list[Route]:
        own = Route("gemini", settings, MODELS, EVERY_MODEL, suggested_model=SUGGESTED)
        further = [_route(name, given) for name, given in settings.routes.items()]
        if settings.preset:
            return with_urls(_route("gemini", settings), further)
        return with_urls(own_route(own, "GEMINI", _PUBLIC_URL), further)

    @hookimpl
    def llmbay_stream(self, call: Call) -> AsyncGenerator[Event]:
        return stream_content(call)

    @hookimpl
    def llmbay_embed(self, call: Call) -> Awaitable[Embeddings]:
        return embed_on_vertex(call) if is_on_vertex(call.route) else embed(call)

    @hookimpl
    async def llmbay_models(self, endpoint: Endpoint) -> dict[str, ModelFacts]:
        if is_on_vertex(endpoint.route):
            return {}  # Vertex has no such list of a project's models.
        path = path_to(endpoint.route, "models")
        return await list_models(endpoint, path, "pageToken", {}, read_page)


def _route(name: str, given: GeminiRoute) -> Route:
    if not given.preset:
        return Route(name, given, MODELS, EVERY_MODEL)
    return on_cloud(Route(name, given, MODELS, EVERY_MODEL_ON_VERTEX), "vertex", "/v1beta1")
