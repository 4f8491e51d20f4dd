"""Read, watch and safely write the small files that people and llmbay both edit."""

from ._disk import FileError, read_text, rewrite
from ._watched import Reading, WatchedFile
from ._watcher import watched_at, watching
from ._yaml import Document, parse_value, parse_yaml
lazy from ._edit import REMOVE, edit_yaml, edited

__all__ = [
    "REMOVE",
    "Document",
    "FileError",
    "Reading",
    "WatchedFile",
    "edit_yaml",
    "edited",
    "parse_value",
    "parse_yaml",
    "read_text",
    "rewrite",
    "watched_at",
    "watching",
]
