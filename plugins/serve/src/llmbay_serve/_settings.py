"""The section `serve`."""

from typing import Annotated, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from llmbay import FieldError, RouteSettings, Settings
from llmbay_llm_limits import TenantLimits
from llmbay_llm_usage import Cap

KEY_NAME = "LLMBAY_SERVE_KEY"
ADMIN_KEY_NAME = "LLMBAY_ADMIN_KEY"
_LONGEST_NAME = 200


class ClientSettings(Settings):
    """One client of the gateway. It is the tenant of that name."""

    api_key_env: str
    """The name of the key that this client shows."""
    models: tuple[str, ...]
    """The models, tasks and aliases that it may ask for. `*` stands for any text."""
    limits: TenantLimits | None = None
    """Its rate limits."""
    cap: Cap | None = None
    """Its spending cap."""
    stored_state: bool = False
    """It may refer to what a vendor stores, which everyone on one provider key shares."""

    @field_validator("api_key_env")
    @classmethod
    def _a_name_and_not_a_key(cls, name: str) -> str:
        try:
            RouteSettings(api_key_env=name)
        except ValueError:
            raise ValueError(
                "expected the name of a key, such as TEAM_A_KEY, and never the key itself; store "
                "that with `llmbay keys set NAME` or in an environment variable"
            ) from None
        return name


class ServeSettings(Settings):
    aliases: dict[str, str] = Field(default_factory=dict)
    """Names that clients may use, each for a `route/model-id` or a task."""
    clients: dict[str, ClientSettings] = Field(default_factory=dict)
    """Clients with keys of their own, by name."""
    admin_hosts: tuple[Annotated[str, Field(pattern=r"^[\w.-]+$")], ...] = ()
    """Host names, without a port, to which the Models page answers beside `localhost`."""
    max_body_mb: PositiveInt = 32
    """The largest request, in megabytes."""
    body_timeout: PositiveFloat = 60
    """Seconds in which a request's body has to arrive."""
    keep_alive: PositiveFloat = 15
    """Seconds of silence after which a stream gets a comment, so that proxies keep it open."""

    @model_validator(mode="after")
    def _each_client_stands_apart(self) -> Self:
        taken = {KEY_NAME}
        for name, client in self.clients.items():
            if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
                raise FieldError(("clients", name), "expected a short name on one line")
            if client.api_key_env in taken:
                raise FieldError(
                    ("clients", name, "api_key_env"),
                    "that key is already someone else's; give each client a key of its own",
                )
            taken.add(client.api_key_env)
        return self
