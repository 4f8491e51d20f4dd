"""What has to be said of a cloud. When to ask it for a token is not for the cloud to decide."""

from collections.abc import Callable
from dataclasses import dataclass, field

import httpx

from llmbay import Route


@dataclass(frozen=True)
class Token:
    sign: Callable[[httpx.Request, Route], None] = field(repr=False)
    expires_at: float
    """On the clock of `time.time`, which goes on while a laptop sleeps."""


@dataclass(frozen=True)
class Cloud:
    extra: str
    library: str
    """The module that the extra installs."""
    hosts: str
    """A pattern for the hosts that serve the cloud's models."""
    account_variables: tuple[str, ...]
    """Those that say who signs in."""
    secret_variables: tuple[str, ...]
    fetch: Callable[[], Token]
    """Signs in afresh, past any cache in the library's objects. It blocks."""
    advice: str
    key_variable: str | None = None
    """If this is set, the cloud's own SDKs send it as a bearer key and do not sign in."""
