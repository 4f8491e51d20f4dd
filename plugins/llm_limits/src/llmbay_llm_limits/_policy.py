"""The `limits:` key of a route."""

import re
from importlib.util import find_spec
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, PositiveFloat, PositiveInt, SecretStr

from llmbay import Settings

# Requests that leave evenly do not arrive evenly, and the server counts arrivals.
_SHARE_OF_LIMIT = 0.97


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):  # `on` would count as 1
        raise ValueError("expected a number; leave the field out for no limit")
    return value


def _usable(url: SecretStr) -> SecretStr:
    if not _is_redis_url(url.get_secret_value()):
        raise ValueError(
            "expected a URL such as redis://:password@host:6379/0, "
            "with any / ? or # in the password percent-encoded"
        )
    if not (find_spec("redis") and find_spec("pyrate_limiter")):
        raise ValueError('this needs an extra: run `pip install ".[redis]"` in your llmbay clone')
    return url


NOT_A_SWITCH = BeforeValidator(_not_a_switch)
RedisUrl = Annotated[SecretStr, AfterValidator(_usable)]


class Allowance(Settings):
    """The limits that routes and tenants have in common."""

    concurrency: Annotated[PositiveInt | None, NOT_A_SWITCH] = None
    """The most in flight at once."""
    requests_per_minute: Annotated[PositiveFloat | None, NOT_A_SWITCH] = None
    """The most that may start in a minute."""
    tokens_per_minute: Annotated[PositiveFloat | None, NOT_A_SWITCH] = None
    """Input and output tokens together."""


class LimitPolicy(Allowance):
    """What is left out is not limited."""

    redis_url: RedisUrl | None = None
    """Kernels that name the same Redis share the requests and tokens per minute."""

    def seconds_for(self, requests: float, tokens: float) -> float:
        """How long it takes to earn this much."""
        return max(
            _seconds(requests, self.requests_per_minute), _seconds(tokens, self.tokens_per_minute)
        )


def _seconds(amount: float, per_minute: float | None) -> float:
    return 60 * amount / (per_minute * _SHARE_OF_LIMIT) if per_minute else 0


def _is_redis_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        if parts.scheme == "unix":
            return bool(parts.path)
        has_address = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
    except ValueError:  # its message may quote the password
        return False
    return bool(has_address and re.fullmatch(r"/?\d*", parts.path) and not parts.fragment)
