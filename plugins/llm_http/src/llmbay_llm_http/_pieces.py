"""Encode and send a large body in pieces, so that it never holds the event loop for long."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

PIECE = 2**20  # bytes
Body = bytes | Iterator[bytes]


def json_pieces(value: Any, encode: Callable[[Any], bytes]) -> Iterator[bytes]:
    """The bytes of `encode(value)`, with each string encoded only when its turn comes."""
    if value and isinstance(value, dict):
        for position, (name, item) in enumerate(value.items()):
            yield (b"," if position else b"{") + encode(name) + b":"
            yield from json_pieces(item, encode)
        yield b"}"
    elif value and isinstance(value, list):
        for position, item in enumerate(value):
            yield b"," if position else b"["
            yield from json_pieces(item, encode)
        yield b"]"
    else:
        yield encode(value)


async def gathered(pieces: Iterator[bytes]) -> list[bytes]:
    """All of a body, whose length has to be known before any is sent. Small pieces are joined."""
    whole: list[bytes] = []
    small = bytearray()
    for piece in pieces:
        if len(small) + len(piece) < PIECE:
            small += piece
        else:
            whole += bytes(small), piece
            small.clear()
            await asyncio.sleep(0)
    return [*whole, bytes(small)]


async def in_slices(pieces: Sequence[bytes]) -> AsyncIterator[bytes]:
    """Written at once, a large body would be copied whole by each layer on its way out."""
    for piece in pieces:
        for start in range(0, len(piece), PIECE):
            yield piece[start : start + PIECE]
