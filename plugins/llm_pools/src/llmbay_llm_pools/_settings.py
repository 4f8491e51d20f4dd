"""The `health:` section."""

from pydantic import PositiveFloat, PositiveInt

from llmbay import Settings


class HealthPolicy(Settings):
    """Times are in seconds."""

    failures: PositiveInt = 3
    """After this many in a row, an endpoint is passed over."""
    cooldown: PositiveFloat = 1
    """The time until its first probe. It doubles with each probe that fails."""
    max_cooldown: PositiveFloat = 30
    """The most that the cool-down doubles to."""
