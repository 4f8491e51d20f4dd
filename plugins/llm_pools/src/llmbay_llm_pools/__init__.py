"""Share a route's calls among its endpoints, and pass over those that are unwell."""

from ._plugin import Pools, WatchHealth, why_passed_over
from ._settings import HealthPolicy

__all__ = ["HealthPolicy", "Pools", "WatchHealth", "why_passed_over"]
