"""What users choose: the `cache` section, and `Fresh` for one call."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveFloat, field_validator

from llmbay import Settings

Mode = Literal["off", "on", "record", "replay"]


class Fresh:
    """In `context=`, it asks the model even if a reply is stored, and stores the new one."""


class CacheSettings(Settings):
    chosen_mode: Mode | None = Field(default=None, alias="mode")
    path: Path | None = None
    ttl: PositiveFloat = 7 * 24 * 3600
    """Seconds for which a reply is served."""
    max_megabytes: PositiveFloat = 256

    @field_validator("chosen_mode", mode="before")
    @classmethod
    def _from_switch(cls, mode: Any) -> Any:
        return ("on" if mode else "off") if isinstance(mode, bool) else mode  # YAML 1.1

    @field_validator("path")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @property
    def mode(self) -> Mode:
        return self.chosen_mode or ("on" if self.model_fields_set else "off")

    def file(self, home: Path) -> Path:
        # In a folder of its own, so that writes do not wake whatever watches the settings.
        return self.path or home / "cache" / "replies.sqlite3"
