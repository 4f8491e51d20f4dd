"""Where the key files are, and how credentials.yaml is changed."""

import contextlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from llmbay_files import REMOVE, edit_yaml, rewrite, watched_at
from llmbay_settings_file import file_named_by

from ._formats import Stored, parse_credentials, revealed

FILE_NAME = "credentials.yaml"
VARIABLE = "LLMBAY_CREDENTIALS"


def credentials_path(home: Path) -> Path:
    return file_named_by(VARIABLE) or home / FILE_NAME


def dotenv_paths(home: Path) -> list[Path]:
    folders = [home]
    with contextlib.suppress(FileNotFoundError):  # the working folder has been deleted
        folders.insert(0, Path.cwd())
    paths = dict.fromkeys(folder / ".env" for folder in folders)
    return [path for path in paths if not os.path.isdir(path)]  # that is a virtual environment


def change_keys(
    path: Path, decide: Callable[[Mapping[str, Stored]], Mapping[str, Stored | None]]
) -> None:
    """`decide` gets what is stored, and returns the entries to replace, with None to remove."""

    def change(text: str) -> str:
        entries = decide(parse_credentials(text, path) or {})
        edits = {(name,): revealed(new) if new else REMOVE for name, new in entries.items()}
        return edit_yaml(text, path, edits, as_text=True)

    rewrite(path, change, private=True)
    for file in watched_at(path):
        file.read_now()
