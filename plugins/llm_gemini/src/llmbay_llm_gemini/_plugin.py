"""The section's routes, and one attempt on them."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, Awaitable

from llmbay import Call, Embeddings, Endpoint, Event, LLMError, ModelFacts, Route, Section, hookimpl
from llmbay_llm_http import Post, ask, list_models, own_route, with_urls, without_state

from ._embeddings import embed
from ._models import EVERY_MODEL, MODELS, SUGGESTED, read_page
from ._request import encode_request
from ._settings import GeminiSettings, method_path, path_to
from ._stream import ContentDecoder

_PUBLIC_URL = "https://generativelanguage.googleapis.com/v1beta"
_ABOUT_A_SIGNATURE = re.compile(r"(?i)thought[ _]?signature")


class Gemini:
    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("gemini", GeminiSettings, gives_way=True)

    @hookimpl
    def llmbay_routes(self, settings: GeminiSettings) -> list[Route]:
        own = Route("gemini", settings, MODELS, EVERY_MODEL, suggested_model=SUGGESTED)
        further = [
            Route(name, given, MODELS, EVERY_MODEL) for name, given in settings.routes.items()
        ]
        return with_urls(own_route(own, "GEMINI", _PUBLIC_URL), further)

    @hookimpl
    def llmbay_stream(self, call: Call) -> AsyncGenerator[Event, None]:
        return _attempt(call)

    @hookimpl
    def llmbay_embed(self, call: Call) -> Awaitable[Embeddings]:
        return embed(call)

    @hookimpl
    async def llmbay_models(self, endpoint: Endpoint) -> dict[str, ModelFacts]:
        path = path_to(endpoint.route, "models")
        return await list_models(endpoint, path, "pageToken", {}, read_page)


def _attempt(call: Call) -> AsyncGenerator[Event, None]:
    body = encode_request(call)

    def instead(refusal: LLMError) -> AsyncGenerator[Event, None] | None:
        amended = without_state(call) if _ABOUT_A_SIGNATURE.search(str(refusal)) else None
        return _attempt(amended) if amended else None

    def write(streams: bool) -> Post:
        path = method_path(call, "streamGenerateContent?alt=sse" if streams else "generateContent")
        return Post(path, body, ContentDecoder(), call.request.params.extra_headers, instead)

    return ask(call, write)
