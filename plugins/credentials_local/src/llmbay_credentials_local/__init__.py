"""Keys from credentials.yaml, .env files and the OS keyring, and the means to store them."""

from ._keys import KeyInfo, Keys
from ._move import set_route
from ._plugin import LocalCredentials

__all__ = ["KeyInfo", "Keys", "LocalCredentials", "set_route"]
