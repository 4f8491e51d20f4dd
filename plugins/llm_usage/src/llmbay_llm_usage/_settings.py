"""The `usage:` section."""

from typing import Any, ClassVar

from pydantic import Field, NonNegativeFloat, SecretStr, field_validator

from llmbay import Settings
lazy from llmbay_database import check_url


class Cap(Settings):
    """US dollars for a day or a month of UTC. In `context=`, it is the cap of the call's tenant."""

    follows_tenant: ClassVar[bool] = True
    """It also holds for a conversation that runs as a tool of the call's own."""
    half_written_fault = "it has no amount; write per_day or per_month, or {} for no cap"

    per_day: NonNegativeFloat | None = None
    """For each day of UTC."""
    per_month: NonNegativeFloat | None = None
    """For each month of UTC."""

    @field_validator("per_day", "per_month", mode="before")
    @classmethod
    def _not_a_switch(cls, value: Any) -> Any:
        if isinstance(value, bool):  # `off` would count as 0
            raise ValueError("expected a number of US dollars; leave the field out for no cap")
        return value


class UsageSettings(Settings):
    enabled: bool | None = None
    """Left out, the ledger is on if the section names a database or a cap."""
    database_url: SecretStr | None = None
    """`sqlite:///PATH` or `postgresql://USER@HOST/DATABASE`. By default it is
    `usage/usage.sqlite` in llmbay's home."""
    caps: dict[str, Cap] | None = None
    """Each tenant's cap, in US dollars. Even an empty one switches on the caps that calls bring."""
    default_cap: Cap | None = None
    """The cap of each tenant that `caps` does not list."""
    lease: float = Field(default=60, ge=0.1, le=3600)
    """Seconds for which a reservation outlasts its process."""

    @field_validator("database_url")
    @classmethod
    def _usable(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None:
            check_url(url.get_secret_value())
        return url

    @property
    def is_needed(self) -> bool:
        """Caps hold with `enabled: false` too, so their tenants' rows are still written."""
        if self.caps is not None or self.default_cap:
            return True
        return self.database_url is not None if self.enabled is None else self.enabled
