"""SQLite and Postgres behind one small interface, for plugins that keep records."""

from ._connection import Conflict, Connection, DatabaseError, Schema
from ._database import Database, check_url
from ._pool import Pool
from ._worker import Worker

__all__ = [
    "Conflict",
    "Connection",
    "Database",
    "DatabaseError",
    "Pool",
    "Schema",
    "Worker",
    "check_url",
]
