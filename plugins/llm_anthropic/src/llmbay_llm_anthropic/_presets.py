"""Claude on the clouds: what `preset:` fills in."""

import dataclasses

from llmbay import Endpoint, Route
from llmbay_llm_http import on_cloud

from ._settings import AnthropicRoute

_ON_BEDROCK = {"api_key_env": "AWS_BEARER_TOKEN_BEDROCK"}
_DEFAULTS = {
    # The SDK sends both, so a company's gateway may look for either.
    "azure": {"api_key_env": "ANTHROPIC_FOUNDRY_API_KEY", "auth_header": "x-api-key, api-key"},
    "bedrock": _ON_BEDROCK,
    "bedrock-mantle": _ON_BEDROCK,
    "vertex": {},
}


def with_preset(route: Route, preset: str) -> Route:
    given = route.settings.model_fields_set
    unset = {name: value for name, value in _DEFAULTS[preset].items() if name not in given}
    route = dataclasses.replace(route, settings=route.settings.model_copy(update=unset))
    if preset == "azure":  # Each customer has a URL of their own.
        return route
    return on_cloud(route, preset, "/v1" if preset == "vertex" else "/anthropic")


def preset_of(endpoint: Endpoint) -> str | None:
    settings = endpoint.route.settings
    assert isinstance(settings, AnthropicRoute)
    return settings.preset
