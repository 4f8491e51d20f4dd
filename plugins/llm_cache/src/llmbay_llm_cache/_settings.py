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
    """Left out, the cache is on if the section says anything else."""
    path: Path | None = None
    """The file. By default it is `cache/replies.sqlite3` in llmbay's home."""
    ttl: PositiveFloat = 7 * 24 * 3600
    """Seconds for which a reply is served."""
    max_megabytes: PositiveFloat = 256
    """The oldest replies make room. One over half this size is not stored."""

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
