"""A route: a name for one endpoint, the name of its key, and what its models can do."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from .endpoints import (
    origin_of,
)
from .errors import PluginError
from .facts import ModelFacts
from .params import NO_PARAMS, Params
from .route_settings import RouteSettings

_DATE_SUFFIX = re.compile(r"-\d{4}-?\d\d-?\d\d$")
_MOST_REMEMBERED = 1024
_SIGN_IN = "auth:"  # No stored key or exported variable can have a name that begins so.


@dataclass(frozen=True)
class Route:
    """What a backend offers under one name: an endpoint, a key's name, and its models."""

    name: str
    settings: RouteSettings = field(default_factory=RouteSettings.model_construct)
    models: Mapping[str, ModelFacts] = field(default_factory=dict, repr=False)
    """What the backend knows of particular models. It is advice, not a whitelist."""
    every_model: ModelFacts = field(default_factory=ModelFacts.model_construct, repr=False)
    """What holds for any model on this route, such as what its protocol cannot carry."""
    key_optional: bool = False
    """A call goes out without a key if the named one is not set."""
    suggested_model: str | None = None
    """What to offer someone who has a key and has named no model."""
    environment: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    """The variables that decided its URL, as they were. If one changes, it is built again."""
    default_url: str | None = None
    """Where it would go if the settings gave no URL."""
    chosen_from: Route | None = field(default=None, repr=False)
    """The route as the settings have it, if this is one of its endpoints."""
    is_callers: bool = False
    """Its URL is a call's own `base_url=`."""

    protocol: str | None = field(default=None, kw_only=True)
    """What its backend speaks, if that backend can send a gateway's request on as it came."""
    loads_models: bool = field(default=False, kw_only=True)
    """It fetches or opens whichever model is named, so a stranger must not choose the name."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]+", self.name):
            raise PluginError(f"{self.name!r} cannot name a route. Use letters, digits, _ . or -.")

    @cached_property
    def base_url(self) -> str | None:
        return self.settings.base_url

    @cached_property
    def api_key_env(self) -> str | None:
        """The name for which key sources are asked. With `auth: aws` it is `auth:aws`."""
        auth = self.settings.auth
        return _SIGN_IN + auth if auth else self.settings.api_key_env

    @property
    def is_outdated(self) -> bool:
        return any(os.environ.get(name) != was for name, was in self.environment.items())

    @cached_property
    def origin(self) -> str | None:
        """The scheme, host and port of its URL."""
        return origin_of(self.base_url) if self.base_url else None

    def facts(self, model_id: str) -> ModelFacts:
        """What is known of a model, with the settings having the last word."""
        return self._describe(model_id)[0]

    def params(self, model_id: str, asked: Params = NO_PARAMS) -> Params:
        """What would be sent: `asked`, else the model's defaults, else the route's."""
        defaults, last = self._describe(model_id)[1], self._last_params[0]
        if not (last and last[0] is asked and last[1] is defaults):
            last = self._last_params[0] = asked, defaults, asked.over(defaults)
        return last[2]

    @cached_property
    def endpoints(self) -> tuple[Route, ...]:
        """This route at each endpoint that its settings list, or else just itself."""
        return tuple(self.at(url, name) for url, name in self._positions)

    @cached_property
    def position(self) -> int | None:
        """Its place among its route's `endpoints`, or None if the settings do not have it."""
        if self.is_callers:
            return None
        return (self.chosen_from or self)._positions.get((self.base_url, self.api_key_env))

    def at(self, base_url: str | None, api_key_env: str | None) -> Route:
        """This route at another endpoint. Its headers go only to origins that its settings name."""
        pair = base_url, api_key_env
        if pair == (self.base_url, self.api_key_env) and not self.settings.endpoints:
            return self
        if known := self._chosen.get(pair):
            return known
        # An adapter's own route may have no URL, and so may its endpoints.
        url: dict[str, Any] = {"base_url": base_url} if base_url or self.base_url else {}
        if api_key_env and api_key_env.startswith(_SIGN_IN):
            auth = api_key_env.removeprefix(_SIGN_IN)
            checked = RouteSettings(**url, api_key_env=None, auth=auth)
        else:
            checked = RouteSettings(**url, api_key_env=api_key_env, auth=None)
        settings = self.settings.updated(checked)
        if pair not in self._positions and self.origin not in (None, origin_of(base_url or "")):
            settings = settings.without_headers()
        route = replace(self, settings=settings, chosen_from=self)
        if len(self._chosen) < _MOST_REMEMBERED or pair in self._positions:
            self._chosen[pair] = route
        return route

    def _at_callers(self, base_url: str) -> Route:
        """This route at a call's own URL. Nothing is kept for it, since there may be any number."""
        bare = self._without_credentials
        route = replace(bare, settings=bare.settings.model_copy(update={"base_url": base_url}))
        vars(route)["_described"] = bare._described
        return route

    @cached_property
    def _without_credentials(self) -> Route:
        settings = self.settings.without_credentials()
        return replace(self, settings=settings, chosen_from=self, is_callers=True)

    @cached_property
    def _positions(self) -> dict[tuple[str | None, str | None], int]:
        listed = () if self.chosen_from else self.settings.endpoints or ()
        sign_in = self.api_key_env if self.settings.auth else None
        pairs = [(each.base_url or self.base_url, sign_in or each.api_key_env) for each in listed]
        return {pair: n for n, pair in enumerate(pairs or [(self.base_url, self.api_key_env)])}

    @cached_property
    def _chosen(self) -> dict[tuple[str | None, str | None], Route]:
        return {}

    @cached_property
    def _last_params(self) -> list[tuple[Params, Params, Params] | None]:
        return [None]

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
