"""Answer a repeated request from disk, or replay a recorded run offline."""

from ._plugin import Cache, Cleared, clear_cache
from ._settings import CacheSettings, Fresh

__all__ = ["Cache", "CacheSettings", "Cleared", "Fresh", "clear_cache"]
