"""The section `conversation`, and the sessions that a kernel keeps with its database.

They are apart so that a kernel starts without the conversation code.
"""

import contextlib
from collections.abc import Iterator
from typing import Annotated

import pydantic

from llmbay import ANSWER_NEUTRAL, Host, Section, Settings, hookimpl
lazy from llmbay_database import Pool, Schema, check_url

__all__ = ["Pools", "database_url"]


class ConversationSettings(Settings):
    database_url: Annotated[pydantic.SecretStr | None, ANSWER_NEUTRAL] = None
    """Postgres, for journals that several machines share. Without it, they are files."""

    @pydantic.field_validator("database_url")
    @classmethod
    def _is_postgres(cls, url: pydantic.SecretStr | None) -> pydantic.SecretStr | None:
        if url is not None and check_url(url.get_secret_value()).startswith("sqlite"):
            raise ValueError("expected a postgresql:// URL; for SQLite, leave this field out")
        return url


def database_url(host: Host) -> str | None:
    settings: ConversationSettings | None = host.generation.section("conversation")
    return settings.database_url.get_secret_value() if settings and settings.database_url else None


class Pools:
    """A kernel's pool for the present URL. One for an earlier URL serves on, but keeps nothing."""

    def __init__(self) -> None:
        self._by_url: dict[str, Pool] = {}

    def at(self, url: str, schema: Schema) -> Pool:
        if pool := self._by_url.get(url):
            return pool
        self.close(but=url)
        return self._by_url.setdefault(url, Pool(url, schema))

    def close(self, but: str | None = None) -> None:
        for url in self._by_url.copy().keys() - {but}:
            if pool := self._by_url.pop(url, None):
                pool.close()


@hookimpl
@contextlib.contextmanager
def llmbay_lifespan(host: Host) -> Iterator[None]:
    with contextlib.closing(host.per_kernel(Pools)):
        yield


@hookimpl
def llmbay_settings() -> Section:
    return Section("conversation", ConversationSettings)
