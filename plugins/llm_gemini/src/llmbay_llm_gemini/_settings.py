"""The settings of a Gemini route, and the paths beneath its URL."""

from typing import Annotated, Literal
from urllib.parse import quote, urlsplit

from pydantic import Field

from llmbay import ANSWER_NEUTRAL, Call, Route
from llmbay_llm_http import HeaderNames, HttpRouteSettings, vertex_path


class GeminiRoute(HttpRouteSettings):
    preset: Literal["vertex"] | None = None
    """The cloud that serves Gemini."""
    auth_header: HeaderNames = "x-goog-api-key"
    """The header that carries the key."""


class GeminiSettings(GeminiRoute):
    routes: Annotated[dict[str, GeminiRoute], ANSWER_NEUTRAL] = Field(default_factory=dict)
    """Further routes, by name. They inherit nothing from the section."""


def is_on_vertex(route: Route) -> bool:
    return isinstance(route.settings, GeminiRoute) and route.settings.preset == "vertex"


def path_to(route: Route, resource: str) -> str:
    """Google's SDK takes a bare host for its base URL, so people copy one without the version."""
    return f"/{resource}" if urlsplit(route.base_url or "").path else f"/v1beta/{resource}"


def model_name(call: Call) -> str:
    """Google writes a model's id both with and without `models/`."""
    model_id: str = call.request.model_id
    return f"models/{model_id.removeprefix('models/')}"


def method_path(call: Call, method: str) -> str:
    """The model's id is escaped, so that none can lead to another path with the route's key."""
    model_id = model_name(call).removeprefix("models/")
    if is_on_vertex(call.route):
        return vertex_path(call.route, "google", model_id, method)
    return path_to(call.route, f"models/{quote(model_id, safe='@')}:{method}")
