"""The pieces of a message. Each is immutable and survives JSON whole."""

import base64
import codecs
import contextlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from msgspec import Struct
from msgspec.structs import force_setattr

from .._core.errors import LLMError
from .._tools.calls import BaseBlock, ProviderState, ToolCall, valid_unicode

_URL = re.compile(r"https?://|data:[\w.+/-]+(;[\w-]+=[\w.-]+)*;base64,")


class _Written(BaseBlock, frozen=True):
    text: str
    state: ProviderState | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "text", valid_unicode(self.text))


class Citation(Struct, frozen=True, omit_defaults=True):
    """A source that the model names. What its vendor does not give is None."""

    url: str | None = None
    title: str | None = None
    cited_text: str | None = None
    """The words of the source, and not those of the answer."""
    details: dict[str, Any] = {}
    """The vendor's other fields, such as a file's id or a place in the text."""

    def __hash__(self) -> int:
        return hash((self.url, self.title, self.cited_text))


class Text(_Written, frozen=True, tag="text"):
    """Words of a prompt, an answer or a tool's result."""

    citations: tuple[Citation, ...] = ()


class Reasoning(_Written, frozen=True, tag="reasoning"):
    """What the model thought. It is never answer text."""

    given_as: Literal["reasoning"] | None = None
    """The key that held it in a caller's dict, where that was not `reasoning_content`."""


class Opaque(BaseBlock, frozen=True, tag="opaque"):
    """Something that only its maker understands, such as a search run by the server."""

    state: ProviderState
    essential: bool = False
    """The history is not whole without it, so another protocol refuses it and does not skip it."""


class _Media(BaseBlock, frozen=True):
    url: str = ""
    """An http(s) URL for the provider to fetch, or a `data:` URL that holds the bytes."""
    name: str | None = None
    file_id: str | None = None
    """In place of a URL, the id of a file that was uploaded to the provider."""

    _formats: ClassVar[dict[str, bytes]]

    def __post_init__(self) -> None:
        if self.file_id and self.url:
            raise LLMError("Give a URL or a file_id, not both.", code="invalid_request")
        if not (self.file_id or _URL.match(self.url)):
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
        return cls._from_content(content, name)

    @classmethod
    def _from_content(cls, content: bytes, name: str | None) -> Self:
        if media_type := cls._media_type_of(content):
            return cls(_data_url(media_type, content), name)
        raise LLMError(
            f"{name or 'The content'} is not in a format that models take as "
            f"{cls.__name__}. Convert it to {' or '.join(cls._formats)}.",
            code="invalid_request",
        )

    @classmethod
    def _media_type_of(cls, content: bytes) -> str | None:
        formats = cls._formats.items()
        return next((kind for kind, start in formats if re.match(start, content, re.DOTALL)), None)

    @property
    def is_inline(self) -> bool:
        return self.url.startswith("data:")

    @property
    def media_type(self) -> str:
        """Of an inline block. Its first bytes outrank its label, which vendors hold it to."""
        label, _, data = self.url[: self.url.find(",") + 17].partition(";base64,")
        label = label.removeprefix("data:").partition(";")[0]
        if label.startswith("text/"):
            return label
        try:
            return self._media_type_of(base64.b64decode(data)) or label
        except ValueError:
            return label

    @property
    def url_to_send(self) -> str:
        """The URL, with the real media type if its label is wrong."""
        if not self.is_inline or self.url.startswith(f"data:{self.media_type};base64,"):
            return self.url
        return "data:{};base64,{}".format(*self.split())

    def split(self) -> tuple[str, str]:
        """The media type and base64 text of an inline block."""
        return self.media_type, self.url.partition(";base64,")[2]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name or self.file_id or self.url[:60]!r})"


class Image(_Media, frozen=True, tag="image"):
    """A PNG, JPEG, GIF or WebP image."""

    detail: str | None = None
    """How closely the model is to look, such as `low` or `high`."""

    _formats: ClassVar[dict[str, bytes]] = {
        "image/png": rb"\x89PNG",
        "image/jpeg": rb"\xff\xd8\xff",
        "image/gif": rb"GIF8",
        "image/webp": rb"RIFF.{4}WEBP",
    }


class Document(_Media, frozen=True, tag="document"):
    """A PDF, or plain text."""

    given_as: Literal["file", "document_url"] | None = None
    """The part that held it in a caller's dict, where only some Chat servers take that."""

    _formats: ClassVar[dict[str, bytes]] = {"application/pdf": rb".{0,1024}%PDF-"}

    @classmethod
    def from_text(cls, text: str, name: str | None = None) -> Self:
        """A plain-text document."""
        return cls(_data_url("text/plain", valid_unicode(text).encode()), name)

    @classmethod
    def _from_content(cls, content: bytes, name: str | None) -> Self:
        # A file that is called a PDF and holds text is a failed download, not a document.
        if not (cls._media_type_of(content) or (name or "").lower().endswith(".pdf")):
            with contextlib.suppress(UnicodeError):
                return cls.from_text(_as_text(content), name)
            raise LLMError(
                f"{name or 'The content'} is not in a format that models take as Document. "
                "Convert it to application/pdf, or to text in UTF-8.",
                code="invalid_request",
            )
        return super()._from_content(content, name)

    @property
    def is_text(self) -> bool:
        return self.url.startswith("data:text/plain;")

    def read_text(self) -> str:
        """The content of an inline text file."""
        try:
            return _as_text(base64.b64decode(self.split()[1]))
        except ValueError:
            raise LLMError(
                f"{self!r} is labelled as text, but is not UTF-8 in base64. Encode it so.",
                code="invalid_request",
            ) from None

    def as_prompt(self) -> str:
        """A text document as words, for protocols that have no part for one."""
        name = f" name={json.dumps(self.name, ensure_ascii=False)}" if self.name else ""
        return f"<document{name}>\n{self.read_text()}\n</document>"


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _as_text(content: bytes) -> str:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8-sig")
    if "\0" in text:
        raise UnicodeError("binary content")
    return text


Content = Text | Image | Document | Opaque
CONTENT = (Text, Image, Document, Opaque)


class ToolResult(BaseBlock, frozen=True, tag="tool_result"):
    """What a tool gave back for the call with `call_id`."""

    call_id: str
    content: tuple[Content, ...]
    is_error: bool = False

    def __post_init__(self) -> None:
        force_setattr(self, "content", as_blocks(self.content, CONTENT, "A tool result"))

    @property
    def text(self) -> str:
        """Its texts, each on a line of its own, so that 12 and 34 do not become 1234."""
        return "\n".join([block.text for block in self.content if isinstance(block, Text)])


Block = Text | Reasoning | Opaque | Image | Document | ToolCall | ToolResult
"""Any piece of a message."""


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
