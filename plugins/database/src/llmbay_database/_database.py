"""Name a database by its path or URL, without ever showing a password."""

import re
from importlib.util import find_spec
from pathlib import Path

from ._connection import Connection, Schema
lazy from ._postgres import Postgres
lazy from ._sqlite import SQLite

_SQLITE = "sqlite:///"
_POSTGRES = re.compile(r"postgres(?:ql)?://(?:[^@/?\s]*@)?(?P<place>[^@?\s]*)(?:\?[^@\s]*)?")


def check_url(url: str) -> str:
    """The URL, or a ValueError that does not repeat it."""
    if url.startswith(_SQLITE) and url != _SQLITE:
        return url
    if not url.startswith(("postgres://", "postgresql://")):
        raise ValueError("expected a URL such as postgresql://USER@HOST/DATABASE")
    # Otherwise a part of the password would be taken for the host, and be shown as such.
    if not _POSTGRES.fullmatch(url):
        raise ValueError(
            "the URL is ambiguous; in a user name or password, write @ as %40, / as %2F, "
            "? as %3F and a space as %20"
        )
    if not find_spec("psycopg"):
        raise ValueError(
            'Postgres needs an extra: run `pip install ".[postgres]"` in your llmbay clone'
        )
    return url


class Database:
    """Making one opens nothing. Its `str` is safe to show."""

    def __init__(self, where: Path | str, schema: Schema) -> None:
        """`where` is the path of a SQLite file, or a URL."""
        if isinstance(where, str) and check_url(where).startswith(_SQLITE):
            where = Path(where.removeprefix(_SQLITE)).expanduser().absolute()
        self._where, self._schema = where, schema

    def may_exist(self) -> bool:
        """False if there is nothing to read, and connecting would create a file."""
        return isinstance(self._where, str) or self._where.exists()

    def connect(self) -> Connection:
        """A connection to tables that are up to date. This blocks."""
        if isinstance(self._where, Path):
            return SQLite(self._where, self._schema)
        return Postgres(self._where, self._schema)

    def __str__(self) -> str:
        found = isinstance(self._where, str) and _POSTGRES.fullmatch(self._where)
        return f"postgresql://{found['place']}" if found else str(self._where)
