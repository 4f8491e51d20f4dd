"""The `deepseek` section and route: Chat Completions with thinking."""

from collections.abc import AsyncIterator
from typing import Annotated

from pydantic import Field

from llmbay import ANSWER_NEUTRAL, Call, Endpoint, Event, ModelFacts, Route, Section, hookimpl
from llmbay_llm_http import ChatDialect, HttpRouteSettings, own_route, with_urls
lazy from llmbay_llm_http import list_models, stream_chat

__all__ = ["DeepSeek", "DeepSeekRoute", "DeepSeekSettings"]

_DIALECT = ChatDialect.model_construct(
    effort_field="thinking",
    reasoning_field="reasoning_content",
    reasoning_filler="",
    empty_content="",
    extensions=(),
)
_EVERY_MODEL = ModelFacts.model_construct(json_schema=False, json_mode=True, refuses=("top_k",))
_PRO = ModelFacts.model_construct(
    context_window=1_000_000,
    max_output=393_216,
    tools=True,
    images=False,
    documents=False,
    default_effort="high",
    efforts=("none", "minimal", "low", "medium", "high", "xhigh", "max"),
    # The server refuses the first, and ignores or clamps the others without saying so.
    refuses_while_reasoning=(
        "forced_tool_choice",
        "temperature",
        "top_p",
        "frequency_penalty",
        "presence_penalty",
    ),
)
_MODELS = {"deepseek-flash": _PRO.model_copy(update={"images": True}), "deepseek-v4-pro": _PRO}


class DeepSeekRoute(HttpRouteSettings):
    dialect: ChatDialect | None = None
    """How the server differs from DeepSeek's own."""


class DeepSeekSettings(DeepSeekRoute):
    routes: Annotated[dict[str, DeepSeekRoute], ANSWER_NEUTRAL] = Field(default_factory=dict)
    """Further routes, by name. They inherit nothing from the section."""


class DeepSeek:
    """The backend of the `deepseek` routes."""

    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("deepseek", DeepSeekSettings, gives_way=True)

    @hookimpl
    def llmbay_routes(self, settings: DeepSeekSettings) -> list[Route]:
        own = _route("deepseek", settings, "deepseek-flash")
        further = [_route(name, given) for name, given in settings.routes.items()]
        return with_urls(own_route(own, "DEEPSEEK", "https://api.deepseek.com"), further)

    @hookimpl
    def llmbay_stream(self, call: Call) -> AsyncIterator[Event]:
        settings = call.route.settings
        assert isinstance(settings, DeepSeekRoute)
        assert settings.dialect
        return stream_chat(call, settings.dialect)

    @hookimpl
    async def llmbay_models(self, endpoint: Endpoint) -> dict[str, ModelFacts]:
        return await list_models(endpoint, "/models", "after", {})


def _route(name: str, settings: DeepSeekRoute, suggested_model: str | None = None) -> Route:
    settings = settings.model_copy(update={"dialect": _DIALECT.updated(settings.dialect)})
    return Route(
        name, settings, _MODELS, _EVERY_MODEL, suggested_model=suggested_model, protocol="chat"
    )
