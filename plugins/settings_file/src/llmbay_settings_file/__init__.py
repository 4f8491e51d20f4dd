"""Live settings from settings.yaml, and `Config`, which changes that file safely."""

from ._config import Config
from ._plugin import SettingsFile
from ._source import FILE_NAME

__all__ = ["FILE_NAME", "Config", "SettingsFile"]
