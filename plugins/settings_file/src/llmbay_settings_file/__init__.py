"""Live settings from settings.yaml, and `Config`, which changes that file safely."""

from ._config import Config
from ._plugin import SettingsFile

__all__ = ["Config", "SettingsFile"]
