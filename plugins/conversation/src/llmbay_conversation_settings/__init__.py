"""The section `conversation`. It is apart so that a kernel starts without the conversation code."""

from typing import Annotated

import pydantic

from llmbay import ANSWER_NEUTRAL, Host, Section, Settings, hookimpl
lazy from llmbay_database import check_url

__all__ = ["database_url"]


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


@hookimpl
def llmbay_settings() -> Section:
    return Section("conversation", ConversationSettings)
