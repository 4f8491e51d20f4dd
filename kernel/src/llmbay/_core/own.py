"""A call's own key and URL, and the one route for which they were given."""

from collections.abc import Sequence

import msgspec

from .credentials import Credential, Secret
from .endpoints import plain_http_url
from .errors import LLMError
from .routes import Route


class OwnEndpoint(msgspec.Struct, frozen=True):
    """What a call brought as `api_key=` and `base_url=`."""

    route: str
    base_url: str | None
    key: Credential | None

    def key_for(self, route: Route) -> Credential | None:
        """Raises if middleware or a key's own origins make this the wrong place for it."""
        is_meant = route.name == self.route and self.base_url in (None, route.base_url)
        origins = self.key.origins if self.key else None
        if not is_meant or (origins is not None and route.origin not in origins):
            meant = ", ".join(origins or ()) or self.base_url or f"route {self.route!r}"
            raise LLMError(
                f"The call's api_key= or base_url= is for {meant}, but the call was going to route "
                f"{route.name!r} at {route.origin}. Nothing was sent. Name a model that is there.",
                code="missing_credential",
            )
        return self.key


def to_own_endpoint(key: object, base_url: object, models: Sequence[str]) -> OwnEndpoint:
    """`models` are those that may answer the call."""
    route, *others = dict.fromkeys(model.partition("/")[0] for model in models)
    if others:
        raise LLMError(
            f"api_key= and base_url= are for one route, but this call may go to {route!r} or "
            f"{others[0]!r}. Nothing was sent. Name one model, or pass tenant= and let a key "
            "source give each route's key.",
            code="invalid_request",
        )
    url = None if base_url is None else _to_url(base_url)
    return OwnEndpoint(route, url, None if key is None else _to_key(key))


def _to_url(given: object) -> str:
    try:
        return plain_http_url(str(given))
    except ValueError:
        pass  # Its message may quote a password.
    raise LLMError(
        "base_url= takes a URL such as https://llm.example.com/v1, with no key in it, or None.",
        code="invalid_request",
    )


def _to_key(given: object) -> Credential:
    if isinstance(given, Secret) and not isinstance(given, Credential):
        given = given.reveal()
    key = Credential(given) if isinstance(given, str) else given
    # An empty key is refused, or a customer who has none would be served on the route's.
    if isinstance(key, Credential) and (key.reveal() or key.auth) and key.fits_a_header():
        return key
    raise LLMError(
        "api_key= takes a Credential, or a string of printable ASCII that is not empty. Nothing "
        "was sent. To use the route's key, pass None.",
        code="invalid_request",
    )
