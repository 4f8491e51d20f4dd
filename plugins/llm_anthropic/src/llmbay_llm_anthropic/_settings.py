"""The settings of a Messages route."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from llmbay_llm_http import HttpRouteSettings

_SWITCH = {False: "off", True: "5m"}


class AnthropicRoute(HttpRouteSettings):
    prompt_cache: Annotated[
        Literal["5m", "1h", "off"],
        BeforeValidator(lambda value: _SWITCH[value] if isinstance(value, bool) else value),
    ] = "5m"
    """How long the server keeps the prefix of a conversation."""


class AnthropicSettings(AnthropicRoute):
    routes: dict[str, AnthropicRoute] = Field(default_factory=dict)
