"""Live settings from settings.yaml, and `Config`, which changes that file safely."""

from ._places import FILE_NAME, file_named_by, require_file_named_by
from ._plugin import SettingsFile
from ._values import typed_value
lazy from ._config import Config

__all__ = [
    "FILE_NAME",
    "Config",
    "SettingsFile",
    "file_named_by",
    "require_file_named_by",
    "typed_value",
]
