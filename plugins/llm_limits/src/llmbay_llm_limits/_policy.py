"""The `limits:` key of a route."""

from __future__ import annotations

import re
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from pydantic import PositiveFloat, PositiveInt, SecretStr, field_validator

from llmbay import Settings

# Requests that leave evenly do not arrive evenly, and the server counts arrivals.
_SHARE_OF_LIMIT = 0.97


class LimitPolicy(Settings):
    """What is left out is not limited."""

    concurrency: PositiveInt | None = None
    requests_per_minute: PositiveFloat | None = None
    tokens_per_minute: PositiveFloat | None = None
    redis_url: SecretStr | None = None

    @field_validator("concurrency", "requests_per_minute", "tokens_per_minute", mode="before")
    @classmethod
    def _not_a_switch(cls, value: Any) -> Any:
        if isinstance(value, bool):  # `on` would count as 1
            raise ValueError("expected a number; leave the field out for no limit")
        return value

    @field_validator("redis_url")
    @classmethod
    def _usable(cls, url: SecretStr | None) -> SecretStr | None:
        if url is None:
            return None
        if not _is_redis_url(url.get_secret_value()):
            raise ValueError(
                "expected a URL such as redis://:password@host:6379/0, "
                "with any / ? or # in the password percent-encoded"
            )
        if not (find_spec("redis") and find_spec("pyrate_limiter")):
            raise ValueError(
                'this needs an extra: run `pip install ".[redis]"` in your llmbay clone'
            )
        return url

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
