"""Where the settings file is, and when its absence is a mistake."""

import os
from pathlib import Path

from llmbay_files import FileError

FILE_NAME = "settings.yaml"
VARIABLE = "LLMBAY_SETTINGS"


def file_named_by(variable: str) -> Path | None:
    named = os.environ.get(variable, "").strip()
    return Path(os.path.expanduser(named)).absolute() if named else None


def require_file_named_by(variable: str) -> None:
    """A mount that is missing must not pass for a wish to use the defaults."""
    if (path := file_named_by(variable)) and not os.path.exists(path):
        raise FileError(
            f"{variable} names {path}, which does not exist. Correct the variable, or create the "
            "file; an empty one will do."
        )


def settings_path(home: Path) -> Path:
    return file_named_by(VARIABLE) or home / FILE_NAME


def refuse_misnamed(path: Path) -> None:
    """Going on without those settings could send a gateway's key to a vendor."""
    misnamed = path.with_suffix(".yml")
    if path.name == FILE_NAME and not os.path.exists(path) and os.path.exists(misnamed):
        raise FileError(f"{misnamed} is not read. Rename it to {FILE_NAME}, or remove it.")
