"""Concurrency and rate limits for each route, which make callers wait and never reject them."""

from ._plugin import Limits
from ._policy import LimitPolicy

__all__ = ["LimitPolicy", "Limits"]
