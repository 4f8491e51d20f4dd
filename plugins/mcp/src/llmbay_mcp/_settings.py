"""The section `mcp`, in the shape that servers' own instructions give."""

import contextlib
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, PositiveFloat, field_validator, model_validator

from llmbay import FieldError, Settings


def _as_written(value: object) -> object:
    """YAML reads the value in `DEBUG: true` as something other than text."""
    return str(value).lower() if isinstance(value, bool) else value


_Text = Annotated[str, BeforeValidator(_as_written)]


class ServerSettings(Settings):
    """One MCP server: a program to start, or a URL to reach."""

    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    """Needed only for `sse`, the older transport over HTTP."""
    command: str | None = Field(default=None, min_length=1)
    """A program to start, without a shell."""
    args: tuple[_Text, ...] = Field(default=(), repr=False)
    """Its arguments."""
    env: dict[str, _Text] = Field(default_factory=dict, repr=False)
    """Variables for it, beside the few that it inherits."""
    cwd: str | None = None
    """Its working folder, by default your program's. A relative one starts at llmbay's home."""
    url: str | None = Field(default=None, repr=False)
    """A server to reach over streamable HTTP, in place of a command."""
    headers: dict[str, _Text] = Field(default_factory=dict, repr=False)
    """HTTP headers for that server."""
    timeout: PositiveFloat = 120
    """Seconds for one call."""
    start_timeout: PositiveFloat = 60
    """Seconds to start or connect, and list the tools."""

    @field_validator("url")
    @classmethod
    def _an_http_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = None
        with contextlib.suppress(ValueError):  # its message would repeat a part of the URL
            found = urlsplit(url := url.strip())
            if found.scheme in ("http", "https") and found.hostname and found.port != 0:
                parts = found
        if parts is None or re.search(r"\s", url):
            raise ValueError("expected a URL such as https://tools.example.com/mcp")
        if parts.username is not None:
            raise ValueError("a password does not belong in the URL; send it under headers")
        return url

    @field_validator("headers")
    @classmethod
    def _fit_to_send(cls, headers: dict[str, str]) -> dict[str, str]:
        """The HTTP client's own refusal would quote the value."""
        headers = {name: text.strip() for name, text in headers.items()}
        for name, text in headers.items():
            if not (text.isascii() and text.isprintable()):
                raise FieldError((name,), "expected one line of ASCII text")
        return headers

    @model_validator(mode="after")
    def _started_or_reached(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("expected either command, to start a server, or url, to reach one")
        given, others = ("url", ["args", "env", "cwd"]) if self.url else ("command", ["headers"])
        for name in others:
            if getattr(self, name):
                raise FieldError((name,), f"a server with a {given} takes no {name}; remove it")
        if self.type and (self.type == "stdio") != (given == "command"):
            raise FieldError(("type",), f"it does not fit a server with a {given}; remove it")
        return self

    @property
    def identity(self) -> tuple[Any, ...]:
        """What cannot change without a new connection."""
        return self.type, self.command, self.args, self.env, self.cwd, self.url, self.headers


class MCPSettings(Settings):
    servers: dict[str, ServerSettings] = Field(default_factory=dict)
    """The servers, by name."""
