"""Turn a server's result into content for a model. What a model cannot take is named, not lost."""

import base64
import contextlib
import itertools
import json
from typing import Any

from mcp import types

from llmbay import Document, Image, LLMError, Text

Part = Text | Image | Document
Content = list[Part]


def content_of(result: types.CallToolResult) -> Content:
    blocks, structured = result.content, result.structured_content
    parts = [_part(block) for block in blocks]
    if structured is not None:
        # Servers repeat structured content as text, and wrap what is not an object as `result`.
        is_wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
        value = structured["result"] if is_wrapped else structured
        if (
            isinstance(value, list)
            and len(value) == len(blocks)
            and all(map(_says, blocks, value, strict=True))
        ):
            parts = [_json(value)]  # item by item, it would not read as a list
        elif not any(_says(block, structured) or _says(block, value) for block in blocks):
            parts.append(_json(structured))
    return _joined(parts) or [Text("(no output)")]


def text_of(result: types.CallToolResult) -> str:
    """A failed call's content. An exception carries only text."""
    return "\n".join(
        part.text if isinstance(part, Text) else f"[{type(part).__name__} left out of an error]"
        for part in content_of(result)
    )


def _part(block: types.ContentBlock) -> Part:
    if isinstance(block, types.TextContent):
        return Text(block.text)
    if isinstance(block, types.ResourceLink):
        about = f": {block.description}" if block.description else ""
        return Text(f"[Link to {block.name}, at {block.uri}{about}]")
    if not isinstance(block, types.EmbeddedResource):
        return _binary(block.data, block.mime_type, "Content")
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return Text(f"[{resource.uri}]\n{resource.text}")
    return _binary(resource.blob, resource.mime_type or "unknown", str(resource.uri))


def _binary(encoded: str, media_type: str, name: str) -> Part:
    """The bytes decide what it is, since a provider refuses a request with a mislabelled image."""
    with contextlib.suppress(ValueError, LLMError):  # it is not base64, or in no known format
        data = base64.b64decode(encoded)
        with contextlib.suppress(LLMError):
            return Image.load(data)
        document = Document.load(data)
        if not document.is_text:
            return document
        if not media_type.startswith(("audio/", "image/", "video/")) or media_type.endswith("xml"):
            return Text(f"[{name}]\n{document.read_text()}")
    return Text(f"[{name} of type {media_type} is left out: it cannot be shown to a model]")


def _says(block: types.ContentBlock, value: Any) -> bool:
    if isinstance(block, types.TextContent):
        with contextlib.suppress(ValueError, RecursionError):
            return bool(block.text == value or json.loads(block.text) == value)
    return False


def _json(value: Any) -> Text:
    return Text(json.dumps(value, ensure_ascii=False))


def _joined(parts: Content) -> Content:
    """Make neighbouring texts one block, each on its own line, and leave out an empty one."""
    joined: Content = []
    for is_text, run in itertools.groupby(parts, lambda part: isinstance(part, Text)):
        if not is_text:
            joined += run
        elif text := "\n".join(part.text for part in run if isinstance(part, Text)):
            joined.append(Text(text))
    return joined
