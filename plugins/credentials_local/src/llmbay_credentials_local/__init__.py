"""Keys from credentials.yaml, .env files and the OS keyring."""

from ._plugin import LocalCredentials

__all__ = ["LocalCredentials"]
