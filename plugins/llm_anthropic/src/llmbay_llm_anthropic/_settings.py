"""The settings of a Messages route, and the paths beneath its URL."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from llmbay import ANSWER_NEUTRAL, Endpoint
from llmbay_llm_http import HttpRouteSettings, split_endpoint

PROTOCOL = "anthropic"
_Lifetime = Literal["5m", "1h", "off"]


def _from_switch(value: object) -> object:
    return "off" if value is False else "5m" if value in (True, "on") else value


class AnthropicRoute(HttpRouteSettings):
    preset: Literal["azure", "bedrock", "bedrock-mantle", "vertex"] | None = None
    """The cloud that serves Claude."""
    prompt_cache: Annotated[_Lifetime, BeforeValidator(_from_switch, _Lifetime | bool)] = "5m"
    """How long the server keeps the prefix of a conversation."""


class AnthropicSettings(AnthropicRoute):
    routes: Annotated[dict[str, AnthropicRoute], ANSWER_NEUTRAL] = Field(default_factory=dict)
    """Further routes, by name. They inherit nothing from the section."""


def path_to(endpoint: Endpoint, name: str) -> str:
    """People copy the base URL both with and without its `/v1`."""
    base, _ = split_endpoint(str(endpoint.route.base_url))
    return name if base.endswith("/v1") else f"/v1{name}"
