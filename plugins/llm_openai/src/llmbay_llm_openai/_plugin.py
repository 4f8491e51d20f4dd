"""The section's routes, and the choice of protocol for each."""

from collections.abc import AsyncIterator, Awaitable
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from llmbay import (
    ANSWER_NEUTRAL,
    Call,
    Embeddings,
    Endpoint,
    Event,
    ModelFacts,
    Route,
    Section,
    hookimpl,
)
from llmbay_llm_http import (
    ChatDialect,
    HttpRouteSettings,
    list_models,
    on_cloud,
    own_route,
    split_endpoint,
    stream_chat,
    with_urls,
)

from . import _models
from ._presets import ON_BEDROCK, PRESETS
lazy from ._embeddings import embed
lazy from ._responses_request import stream_responses

_PUBLIC_URL = "https://api.openai.com/v1"
_PLAIN_DIALECT = ChatDialect.model_construct()
_OPENAI_DIALECT = ChatDialect.model_construct(
    max_tokens_field="max_completion_tokens", extensions=("prompt_cache_breakpoint",)
)
_ANY_ON_CHAT = ModelFacts.model_construct()
_ANY_ON_RESPONSES = ModelFacts.model_construct(
    refuses=("stop", "seed", "top_k", "frequency_penalty", "presence_penalty", "speaker_names"),
    max_batch=2048,
)


class OpenAIRoute(HttpRouteSettings):
    api: Literal["chat", "responses"] | None = None
    """The protocol. The route `openai` speaks Responses, and a further one Chat Completions."""
    preset: str | None = Field(default=None, json_schema_extra={"enum": [*PRESETS]})
    """Fills in the URL, the key's name and the dialect of a known server."""
    dialect: ChatDialect | None = None
    """How a Chat server differs from the usual."""

    @field_validator("preset")
    @classmethod
    def _known(cls, name: str | None) -> str:
        if name is None or name.lower() not in PRESETS:
            raise ValueError(f"expected one of {', '.join(PRESETS)}")
        return name.lower()

    @property
    def speaks_responses(self) -> bool:
        if self.api:
            return self.api == "responses"
        base, endpoint = split_endpoint(self.base_url or "")
        if endpoint:
            return endpoint == "responses"
        if self.preset in ON_BEDROCK:
            return True
        # Azure serves only Chat Completions under the path of one deployment.
        return self.preset == "azure" and "/deployments/" not in base


class OpenAISettings(OpenAIRoute):
    routes: Annotated[dict[str, OpenAIRoute], ANSWER_NEUTRAL] = Field(default_factory=dict)
    """Further routes, by name. They inherit nothing from the section."""


class OpenAI:
    """The backend of the `openai` routes."""

    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("openai", OpenAISettings, gives_way=True)

    @hookimpl
    def llmbay_routes(self, settings: OpenAISettings) -> list[Route]:
        further = [_route(name, given) for name, given in settings.routes.items()]
        if settings.preset:
            return with_urls(_route("openai", settings), further)
        dialect = _OPENAI_DIALECT.updated(settings.dialect)
        placed = own_route(Route("openai", settings), "OPENAI", _PUBLIC_URL)
        pasted_chat = split_endpoint(placed.base_url or "")[1] == "chat/completions"
        api = settings.api or ("chat" if pasted_chat else "responses")
        filled = settings.model_copy(update={"api": api, "dialect": dialect})
        own = _route("openai", filled, _models.SUGGESTED)
        return with_urls(own_route(own, "OPENAI", _PUBLIC_URL), further)

    @hookimpl
    def llmbay_stream(self, call: Call) -> AsyncIterator[Event]:
        settings = call.route.settings
        assert isinstance(settings, OpenAIRoute)
        if settings.speaks_responses:
            return stream_responses(call)
        # OpenAI's own models refuse `max_tokens`, through whichever gateway they are reached.
        usual = _OPENAI_DIALECT if call.request.model_id in call.route.models else _PLAIN_DIALECT
        return stream_chat(call, usual.updated(settings.dialect))

    @hookimpl
    def llmbay_embed(self, call: Call) -> Awaitable[Embeddings]:
        settings = call.route.settings
        assert isinstance(settings, OpenAIRoute)
        return embed(call, settings.preset)

    @hookimpl
    async def llmbay_models(self, endpoint: Endpoint) -> dict[str, ModelFacts]:
        return await list_models(endpoint, "/models", "after", {})


def _route(name: str, given: OpenAIRoute, suggested_model: str | None = None) -> Route:
    responses = given.speaks_responses
    models = _models.ON_RESPONSES if responses else _models.ON_CHAT
    every_model = _ANY_ON_RESPONSES if responses else _ANY_ON_CHAT
    protocol = "responses" if responses else "chat"
    if given.preset is None:
        return Route(
            name, given, models, every_model, suggested_model=suggested_model, protocol=protocol
        )
    preset: dict[str, Any] = dict(PRESETS[given.preset])
    key_optional = preset.pop("key_optional", False) and given.api_key_env is None
    limits_on_chat = ModelFacts.model_validate(preset.pop("every_model", {}))
    defaults = OpenAIRoute.model_validate(preset)
    dialect = (defaults.dialect or _PLAIN_DIALECT).updated(given.dialect)
    settings = defaults.updated(given).model_copy(update={"dialect": dialect})
    if not responses:
        every_model = limits_on_chat
    elif limits_on_chat.reserves_max_tokens:
        every_model = every_model.model_copy(update={"reserves_max_tokens": True})
    route = Route(
        name,
        settings,
        models,
        every_model,
        key_optional,
        default_url=defaults.base_url,
        protocol=protocol,
    )
    return on_cloud(route, given.preset, "/openai/v1") if given.preset in ON_BEDROCK else route
