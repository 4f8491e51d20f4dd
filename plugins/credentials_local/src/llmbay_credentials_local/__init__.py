"""Keys from credentials.yaml, .env files and the OS keyring, and the means to store them."""

from ._plugin import LocalCredentials
lazy from ._keys import KeyInfo, Keys
lazy from ._move import set_route

__all__ = ["KeyInfo", "Keys", "LocalCredentials", "set_route"]
