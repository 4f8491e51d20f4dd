"""The pieces of a message. Each is immutable and survives JSON whole."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from msgspec.structs import force_setattr

from .._core.errors import LLMError
from .._tools.calls import BaseBlock, ProviderState, ToolCall, valid_unicode


class _Written(BaseBlock, frozen=True):
    text: str
    state: ProviderState | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "text", valid_unicode(self.text))


class Text(_Written, frozen=True, tag="text"):
    """Words of a prompt, an answer or a tool's result."""


class Reasoning(_Written, frozen=True, tag="reasoning"):
    """What the model thought. It is never answer text."""


class Opaque(BaseBlock, frozen=True, tag="opaque"):
    """Something that only its maker understands, such as a search run by the server."""

    state: ProviderState


class _Media(BaseBlock, frozen=True):
    url: str
    """An http(s) URL for the provider to fetch, or a `data:` URL that holds the bytes."""
    name: str | None = None

    _formats: ClassVar[dict[str, bytes]]

    def __post_init__(self) -> None:
        if not re.match(r"https?://|data:[\w.+/-]+;base64,", self.url):
            raise LLMError(
                f"{self.url[:60]!r} is neither an http(s) URL nor a base64 data URL. "
                f"For a file, use {type(self).__name__}.load(path).",
                code="invalid_request",
            )

    @classmethod
    def load(cls, source: str | bytes | os.PathLike[str]) -> Self:
        """Make the block from a path, bytes or a URL. The content decides the media type."""
        if isinstance(source, str) and source.startswith(("http://", "https://", "data:")):
            return cls(source)
        name = None if isinstance(source, bytes) else valid_unicode(Path(source).name)
        content = source if isinstance(source, bytes) else Path(source).read_bytes()
        for media_type, signature in cls._formats.items():
            if re.match(signature, content, re.DOTALL):
                return cls(f"data:{media_type};base64,{base64.b64encode(content).decode()}", name)
        raise LLMError(
            f"{name or 'The content'} is not in a format that models take as "
            f"{cls.__name__}. Convert it to {' or '.join(cls._formats)}.",
            code="invalid_request",
        )

    @property
    def is_inline(self) -> bool:
        return self.url.startswith("data:")

    def split(self) -> tuple[str, str]:
        """The media type and base64 text of an inline block."""
        media_type, _, data = self.url.partition(";base64,")
        return media_type.removeprefix("data:"), data

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name or self.url[:60]!r})"


class Image(_Media, frozen=True, tag="image"):
    _formats: ClassVar[dict[str, bytes]] = {
        "image/png": rb"\x89PNG",
        "image/jpeg": rb"\xff\xd8\xff",
        "image/gif": rb"GIF8",
        "image/webp": rb"RIFF.{4}WEBP",
    }


class Document(_Media, frozen=True, tag="document"):
    _formats: ClassVar[dict[str, bytes]] = {"application/pdf": rb".{0,1024}%PDF-"}


class ToolResult(BaseBlock, frozen=True, tag="tool_result"):
    call_id: str
    content: tuple[Text | Image | Document, ...]
    is_error: bool = False

    def __post_init__(self) -> None:
        force_setattr(self, "content", as_blocks(self.content, CONTENT, "A tool result"))

    @property
    def text(self) -> str:
        return "".join([block.text for block in self.content if isinstance(block, Text)])


Block = Text | Reasoning | Opaque | Image | Document | ToolCall | ToolResult
CONTENT = (Text, Image, Document)


def as_blocks(given: Any, allowed: tuple[type, ...], holder: str) -> tuple[Any, ...]:
    """Turn strings into `Text`, and refuse blocks that `holder` cannot carry."""
    if type(given) is not tuple and (
        isinstance(given, (str, Mapping)) or not isinstance(given, Iterable)
    ):
        given = (given,)
    blocks = tuple([Text(part) if isinstance(part, str) else part for part in given])
    for block in blocks:
        if not isinstance(block, allowed):
            names = ", ".join(kind.__name__ for kind in allowed)
            raise LLMError(
                f"{holder} cannot hold {type(block).__name__}; it takes {names}.",
                code="invalid_request",
            )
    return blocks
