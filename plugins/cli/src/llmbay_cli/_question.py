"""Turn what a command was given (words, piped text, files, a schema) into the kernel's types."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import click

lazy from llmbay import Document, Image, LLMError, Message

_MOST_BYTES = 64 * 2**20


def question(prompt: str, piped: BinaryIO | None, attachments: Sequence[str]) -> Message:
    """Build one message. The prompt comes after the material, where models follow it best."""
    parts = [read_attachment(source) for source in attachments]
    if piped:
        parts.append(_text(_read(piped, "The piped input"), "The piped input"))
    texts = [part for part in (*parts, prompt) if isinstance(part, str) and part.strip()]
    media = [part for part in parts if not isinstance(part, str)]
    if not (texts or media):
        raise click.UsageError('There is nothing to ask. Try: llmbay ask "Capital of Peru?"')
    return Message.user(*media, *(["\n\n".join(texts)] if texts else []))


def json_schema(source: str) -> dict[str, Any]:
    """The schema that `--schema` names: a file, or the JSON itself."""
    inline = source.lstrip().startswith("{")
    name = "The schema" if inline else source
    try:
        schema = json.loads(source if inline else _read_file(source))
    except (ValueError, RecursionError) as error:
        raise click.ClickException(f"{name} is not valid JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise click.ClickException(f'{name} must hold a JSON Schema, such as {{"type": "object"}}.')
    return schema


def read_attachment(source: str) -> str | Image | Document:
    """A file or URL as a part of a message. A text file is wrapped in a tag with its name."""
    if source.startswith(("http://", "https://")):
        return (Document if urlsplit(source).path.lower().endswith(".pdf") else Image)(source)
    content, name = _read_file(source), click.format_filename(source, shorten=True)
    if content.startswith(b"%PDF-") or name.lower().endswith(".pdf"):
        if (document := Document.load(content)).is_text:
            raise click.ClickException(f"{source} holds text, not a PDF. Rename it, or replace it.")
        return document.replace(name=name)
    try:
        return Image(Image.load(content).url, name)
    except LLMError:
        return (
            f"<file name={json.dumps(name, ensure_ascii=False)}>\n{_text(content, source)}\n</file>"
        )


def _read_file(path: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return _read(file, path)
    except OSError as error:
        raise click.ClickException(f"Cannot read {path}: {error.strerror}.") from None


def _read(file: BinaryIO, name: str) -> bytes:
    content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise click.ClickException(f"{name} is over {_MOST_BYTES >> 20} MiB. Send a part of it.")
    return content


def _text(content: bytes, name: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise click.ClickException(
            f"{name} is not UTF-8 text (see byte {error.start}). Save it as UTF-8; "
            "a PNG, JPEG, GIF, WebP or PDF file goes with --attach."
        ) from None
