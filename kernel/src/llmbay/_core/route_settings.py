"""A route as people write it."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator

from .endpoints import (
    EndpointSettings,
    a_name_and_not_a_key,
    completed,
    plain_http_url,
    some_endpoints,
)
from .facts import Extensible, ModelFacts
from .settings import ANSWER_NEUTRAL


class RouteSettings(Extensible):
    """The fields that every route has. A backend subclasses it to add its own."""

    _plugin_keys = "route_keys"

    base_url: str | None = None
    """The endpoint. An empty one is refused, and does not fall back to the vendor's."""
    api_key_env: Annotated[str | None, ANSWER_NEUTRAL] = None
    """The name of the key, never the key itself. A further route that names none sends none."""
    endpoints: Annotated[tuple[EndpointSettings, ...] | None, ANSWER_NEUTRAL] = None
    """Replicas of one server, or several keys for one, among which calls are shared."""
    auth: Annotated[str | None, ANSWER_NEUTRAL] = None
    """A way to sign in, such as `aws`, in place of a stored key."""
    models: dict[str, ModelFacts] = Field(default_factory=dict)
    """Facts and default parameters for each model id."""

    _check_url = field_validator("base_url")(plain_http_url)
    _check_name = field_validator("api_key_env")(a_name_and_not_a_key)
    _check_endpoints = field_validator("endpoints")(some_endpoints)

    def model_post_init(self, context: Any) -> None:
        """A pool's first endpoint stands for it, so that no backend fills in a vendor's default."""
        if self.endpoints:
            endpoints = completed(self.endpoints, self.base_url, self.api_key_env)
            first = endpoints[0]
            filled = {"endpoints": endpoints, "api_key_env": first.api_key_env}
            filled |= {"base_url": first.base_url} if first.base_url else {}
            self.__dict__.update(filled)
            self.model_fields_set.update(filled)

    def without_headers(self) -> Self:
        no_headers: dict[str, Any] = {"extra_headers": {}}
        models = {name: facts.model_copy(update=no_headers) for name, facts in self.models.items()}
        return self.model_copy(update=no_headers | {"models": models})

    def without_credentials(self) -> Self:
        """What holds at a URL that a call brings. A subclass takes out its own credentials."""
        nothing = {"api_key_env": None, "auth": None, "endpoints": None}
        return self.without_headers().model_copy(update=nothing)

    @field_validator("auth")
    @classmethod
    def _in_place_of_a_key(cls, word: str | None, info: ValidationInfo) -> str | None:
        if word is None:
            return None
        if not re.fullmatch("[A-Za-z-]{1,16}", word):
            raise ValueError("expected a way to sign in, such as aws, entra or google")
        is_named = info.data.get("api_key_env") not in (
            None,
            cls.model_fields["api_key_env"].default,
        )
        if is_named or any(each.api_key_env for each in info.data.get("endpoints") or ()):
            raise ValueError("it takes the place of api_key_env; remove one, or set it to null")
        return word.lower()
