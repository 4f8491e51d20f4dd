"""Where an attempt goes, and what its backend is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from .credentials import Credential
from .errors import LLMError
from .facts import ModelFacts
from .host import Host
from .results import Result
from .routes import Route


class EndpointChoice(msgspec.Struct, frozen=True):
    """Where one attempt goes. It takes no key from its route, only the one that it names."""

    base_url: str | None
    """None only on a route that has no URL."""
    api_key_env: str | None = None
    ended: Callable[[Result | BaseException], object] = lambda outcome: None
    """Told once how the attempt ended, also when it was cancelled or its route moved."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A route with the key that was resolved for it."""

    route: Route
    key: Credential | None
    """None if the route needs none. `reveal()` gives its text."""
    host: Host = field(repr=False)
    note_resend: Callable[[LLMError], None] = field(
        default=lambda error: None, kw_only=True, repr=False
    )
    """A backend that sends a request again by itself says why, for `failed_attempts`."""


@dataclass(frozen=True, slots=True)
class Call(Endpoint):
    """Everything that a backend needs for one attempt, so that it holds no configuration."""

    request: Any
    """The operation's request, which for chat is a `Request`."""

    @property
    def facts(self) -> ModelFacts:
        """What is known of the model."""
        return self.route.facts(self.request.model_id)
