"""A route: a name for one endpoint, the name of its key, and what its models can do."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, PositiveInt, field_validator

from .errors import PluginError
from .params import NO_PARAMS, Effort, Params
from .settings import ANSWER_NEUTRAL

Feature = Literal[
    "temperature",
    "top_p",
    "top_k",
    "frequency_penalty",
    "presence_penalty",
    "user",
    "stop",
    "seed",
    "logprobs",
    "tool_choice",
    "forced_tool_choice",
    "parallel_tool_calls",
    "tools",
    "strict_tools",
    "image_urls",
    "document_urls",
    "image_detail",
    "speaker_names",
    "prefill",
]
_DATE_SUFFIX = re.compile(r"-\d{4}-?\d\d-?\d\d$")
_MOST_REMEMBERED = 1024


class _Extensible(Params):
    # Unknown fields are refused before this applies, so the extras are other plugins' keys.
    model_config = ConfigDict(extra="allow")

    stream: Annotated[Literal["auto", "always", "never"] | None, ANSWER_NEUTRAL] = None
    """Whether the server is asked for a stream. Under `auto`, the way of calling decides."""

    def plugin_key(self, name: str) -> Any:
        """The validated value of a key that a plugin's `Section` added, or None."""
        return (self.model_extra or {}).get(name)


class ModelFacts(_Extensible):
    """What a model can do, and its default parameters. None means that nobody knows."""

    _plugin_keys = "model_keys"

    context_window: PositiveInt | None = None
    max_input: PositiveInt | None = None
    max_output: PositiveInt | None = None
    max_batch: Annotated[PositiveInt | None, ANSWER_NEUTRAL] = None
    """How many inputs one request may hold, where an operation takes many."""
    max_batch_tokens: Annotated[PositiveInt | None, ANSWER_NEUTRAL] = None
    reserves_max_tokens: bool | None = None
    """Its vendor counts `max_tokens` against the rate limit, so `max_output` is no default."""
    tools: bool | None = None
    images: bool | None = None
    documents: bool | None = None
    json_schema: bool | None = Field(default=None, alias="schema")
    """It can be held to a JSON Schema while decoding."""
    json_mode: bool | None = None
    cuts_prompts: bool | None = None
    """Its server answers a prompt that is too long from a part of it, and does not say so."""
    schema_with_tools: bool | None = None
    """It can still call tools while it is held to a schema."""
    schema_refs: bool | None = None
    """Its server follows `$ref` in a tool's schema."""
    efforts: tuple[Effort, ...] | None = None
    default_effort: Effort | None = None
    refuses: tuple[Feature, ...] = ()
    refuses_while_reasoning: tuple[Feature, ...] = ()


class RouteSettings(_Extensible):
    """The fields that every route has. A backend subclasses it to add its own."""

    _plugin_keys = "route_keys"

    base_url: str | None = None
    api_key_env: Annotated[str | None, ANSWER_NEUTRAL] = None
    models: dict[str, ModelFacts] = Field(default_factory=dict)

    @field_validator("base_url")
    @classmethod
    def _plain_http_url(cls, url: str | None) -> str:
        # Left empty it is refused: the default might be a public endpoint, and the key a gateway's.
        parts = urlsplit((url or "").strip())
        if parts.username is not None or re.search("(?i)key|token|secret", parts.query):
            raise ValueError("a key does not belong in the URL; name it in api_key_env")
        try:
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or re.search(r"\s", parts.geturl()):
            raise ValueError("expected a URL such as https://llm.example.com/v1")
        return parts._replace(path=parts.path.rstrip("/"), fragment="").geturl()

    @field_validator("api_key_env")
    @classmethod
    def _a_name_and_not_a_key(cls, name: str | None) -> str | None:
        if name is not None and (
            not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or re.search(r"[^\W_]{24}", name)
        ):
            raise ValueError(
                "expected the name of a key, such as GATEWAY_KEY, and never the key itself; "
                "store that with `llmbay keys set NAME` or in an environment variable"
            )
        return name


def origin_of(url: str) -> str:
    """Scheme, host and port, as keys are bound to them: `https://llm.example.com`."""
    parts = urlsplit(url.lower())
    default_port = {"http": ":80", "https": ":443"}.get(parts.scheme, "")
    return f"{parts.scheme}://{parts.netloc.removesuffix(default_port)}"


@dataclass(frozen=True)
class Route:
    name: str
    settings: RouteSettings = field(default_factory=RouteSettings.model_construct)
    models: Mapping[str, ModelFacts] = field(default_factory=dict, repr=False)
    """What the backend knows of particular models. It is advice, not a whitelist."""
    every_model: ModelFacts = field(default_factory=ModelFacts.model_construct, repr=False)
    """What holds for any model on this route, such as what its protocol cannot carry."""
    key_optional: bool = False
    suggested_model: str | None = None
    """What to offer someone who has a key and has named no model."""
    environment: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    """The variables that decided its URL, as they were. If one changes, it is built again."""
    default_url: str | None = None
    """Where it would go if the settings gave no URL."""
    chosen_from: Route | None = field(default=None, repr=False)
    """The route as the settings have it, if this is one of its endpoints."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]+", self.name):
            raise PluginError(f"{self.name!r} cannot name a route. Use letters, digits, _ . or -.")

    @property
    def base_url(self) -> str | None:
        return self.settings.base_url

    @property
    def api_key_env(self) -> str | None:
        return self.settings.api_key_env

    @property
    def is_outdated(self) -> bool:
        return any(os.environ.get(name) != was for name, was in self.environment.items())

    @cached_property
    def origin(self) -> str | None:
        return origin_of(self.base_url) if self.base_url else None

    def facts(self, model_id: str) -> ModelFacts:
        """What is known of a model, with the settings having the last word."""
        return self._describe(model_id)[0]

    def params(self, model_id: str, asked: Params = NO_PARAMS) -> Params:
        """What would be sent: `asked`, else the model's defaults, else the route's."""
        return asked.over(self._describe(model_id)[1])

    def at(self, base_url: str, api_key_env: str | None) -> Route:
        """This route at another endpoint. Its headers stay behind if that is another origin."""
        if known := self._endpoints.get((base_url, api_key_env)):
            return known
        checked = RouteSettings(base_url=base_url, api_key_env=api_key_env)
        settings = self.settings.updated(checked)
        if self.origin not in (None, origin_of(base_url)):
            no_headers: dict[str, Any] = {"extra_headers": {}}
            models = {name: m.model_copy(update=no_headers) for name, m in settings.models.items()}
            settings = settings.model_copy(update=no_headers | {"models": models})
        route = replace(self, settings=settings, chosen_from=self)
        if len(self._endpoints) < _MOST_REMEMBERED:
            self._endpoints[base_url, api_key_env] = route
        return route

    @cached_property
    def _endpoints(self) -> dict[tuple[str, str | None], Route]:
        return {}

    @cached_property
    def _described(self) -> dict[str, tuple[ModelFacts, Params]]:
        return {}

    def _describe(self, model_id: str) -> tuple[ModelFacts, Params]:
        if described := self._described.get(model_id):
            return described
        known = self.models.get(model_id) or self.models.get(_DATE_SUFFIX.sub("", model_id))
        built_in = self.every_model
        if known:
            both = {
                name: (*getattr(built_in, name), *getattr(known, name))
                for name in ("refuses", "refuses_while_reasoning")
            }
            built_in = built_in.updated(known).model_copy(update=both)
        configured = self.settings.models.get(model_id)
        facts, params = built_in.updated(configured), built_in.over(NO_PARAMS)
        has_own_default = known and known.max_tokens and facts.max_output == known.max_output
        if facts.max_output and not (facts.reserves_max_tokens or has_own_default):
            params = params.model_copy(update={"max_tokens": facts.max_output})
        params = (configured or NO_PARAMS).over(self.settings.over(params))
        if len(self._described) < _MOST_REMEMBERED:
            self._described[model_id] = facts, params
        return facts, params
