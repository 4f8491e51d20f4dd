"""Live settings from settings.yaml."""

from ._plugin import SettingsFile

__all__ = ["SettingsFile"]
