"""Read, watch and safely write the small files that people and llmbay both edit."""

from ._disk import FileError, locked, rewrite
from ._watched import Reading, WatchedFile
from ._watcher import watched_at, watching
from ._yaml import Document, parse_value, parse_yaml

__all__ = [
    "Document",
    "FileError",
    "Reading",
    "WatchedFile",
    "locked",
    "parse_value",
    "parse_yaml",
    "rewrite",
    "watched_at",
    "watching",
]
