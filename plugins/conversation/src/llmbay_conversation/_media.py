"""Find the images and documents that a server refused, and take them out of what is sent."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from llmbay import Block, Document, Image, Message, Text, ToolResult

from ._entries import Failed

_REFUSALS = ("invalid_request", "unsupported", "content_filter", "too_large", "context_overflow")
_NAMES_MEDIA = re.compile(r"image|\bdocuments?\b|pdf|download", re.IGNORECASE)


def refused_from(sent: Sequence[Message], accepted: int, failure: Failed) -> int | None:
    """The first message whose media may be to blame. The first `accepted` have had a reply.

    Servers do not say which block they refused, so the new ones are suspected. Old ones are only
    if the error speaks of media, as when a link has expired or the model has changed.
    """
    if failure.code not in _REFUSALS or failure.partial:
        return None
    if _has_media(sent[accepted:]):
        return accepted
    return 0 if _NAMES_MEDIA.search(failure.message) and _has_media(sent) else None


def without_media(message: Message) -> Message:
    blocks = tuple(map(_without_media, message.blocks))
    return message if blocks == message.blocks else replace(message, blocks=blocks)


def _has_media(messages: Sequence[Message]) -> bool:
    return any(without_media(message) is not message for message in messages)


def _without_media(block: Block) -> Block:
    if isinstance(block, ToolResult):
        return replace(block, content=tuple(map(_without_media, block.content)))
    if isinstance(block, (Image, Document)):
        kind = type(block).__name__.lower()
        return Text(f"[The {kind} here was left out, because a request with it was refused.]")
    return block
