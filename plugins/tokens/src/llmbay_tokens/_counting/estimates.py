"""Estimate sizes without a vocabulary. Each errs high, since a low count causes an overflow."""

import base64
import io
import math
import re
import string
from enum import IntEnum

lazy import imagesize  # type: ignore[import-untyped]

from llmbay import Document, Image

_BYTE_CLASSES = {
    "a": string.ascii_lowercase.encode(),
    "A": string.ascii_uppercase.encode(),
    "0": string.digits.encode(),
    " ": b" ",
    "n": b"\n\r\t",
    "-": range(0x80, 0xC0),  # continues a character
    "2": range(0xC0, 0xE0),  # begins a character of that many bytes
    "3": range(0xE0, 0xF0),
    "4": range(0xF0, 0x100),
}
_CLASS_OF_BYTE = "".join(
    next((name for name, members in _BYTE_CLASSES.items() if byte in members), ".")
    for byte in range(256)
).encode()
# These are the tokens for each class of byte, and for each change of class, where tokenizers split.
# Each Family has a column, fitted to lie above the real count of every sample: see docs/tokens.md.
_WEIGHTS = {
    b"a": (0.15, 0.15, 0.15),
    b"A": (0.7, 0.7, 0.75),
    b"0": (0.36, 0.36, 1.01),
    b".": (0.52, 0.52, 0.52),
    b"n": (0.6, 0.77, 0.92),
    b" ": (0.1, 0.1, 0.1),
    b"2": (0.65, 0.65, 0.93),
    b"3": (1.91, 1.2, 3.0),
    b"4": (4.0, 4.0, 4.0),
    b"aA": (1.3, 1.3, 1.3),
    b"an": (1.89, 2.07, 1.65),
    b"a.": (0.16, 0.19, 0.29),
    b"0a": (1.9, 1.9, 1.52),
    b"0.": (1.3, 1.3, 0.4),
    b" a": (0.6, 0.6, 0.6),
    b" 0": (2.0, 2.0, 1.0),
    b" .": (0.24, 0.18, 0.0),
    b"na": (0.69, 0.57, 0.5),
    b".a": (0.95, 1.51, 1.49),
    b".A": (0.67, 0.43, 1.56),
    b". ": (0.17, 0.0, 0.52),
    b"-.": (2.5, 2.12, 2.5),
    b".aa.": (2.17, 2.5, 2.5),
    b"aaaaaaaaaa": (2.5, 1.2, 1.2),
}


class Family(IntEnum):
    OPENAI = 0
    DEEPSEEK = 1
    ANY = 2
    """This also covers small vocabularies, which spell numbers by digit and Chinese by byte."""


_UNKNOWN_IMAGE_TOKENS = 2500
_MOST_IMAGE_TOKENS = 4800  # vendors scale larger ones down
_START_OF_AN_IMAGE = 2**17  # characters of base64
_PAGE_TOKENS = 3000  # vendors send both a page's text and its picture
_UNKNOWN_DOCUMENT_PAGES = 10
_BYTES_PER_PAGE = 20_000


def text_tokens(text: str, family: Family) -> float:
    classes = text.encode(errors="replace").translate(_CLASS_OF_BYTE)
    return sum(weights[family] * classes.count(pattern) for pattern, weights in _WEIGHTS.items())


def media_tokens(block: Image | Document) -> int:
    if isinstance(block, Document):
        return _pages(_content(block.url)) * _PAGE_TOKENS
    # The size nearly always stands near the start, and decoding a whole photograph takes long.
    return (
        _image_tokens(_content(block.url, _START_OF_AN_IMAGE))
        or _image_tokens(_content(block.url))
        or _UNKNOWN_IMAGE_TOKENS
    )


def _content(url: str, most_characters: int | None = None) -> bytes:
    if not url.startswith("data:"):
        return b""
    start = url.index(",") + 1
    try:
        return base64.b64decode(url[start : most_characters and start + most_characters])
    except ValueError:
        return b""


def _image_tokens(content: bytes) -> int | None:
    """The higher of the two ways in which vendors charge: by area, and by 512-pixel tile."""
    width, height = imagesize.get(io.BytesIO(content))
    if width <= 0 or height <= 0:
        return None
    shrink = min(1, 2048 / max(width, height), 768 / min(width, height))
    tiles = math.ceil(width * shrink / 512) * math.ceil(height * shrink / 512)
    return max(85 + 170 * tiles, min(math.ceil(width * height / 750), _MOST_IMAGE_TOKENS))


def _pages(content: bytes) -> int:
    if not content:
        return _UNKNOWN_DOCUMENT_PAGES
    # Page objects may be compressed, and then only the file's size is left to go by.
    return len(re.findall(rb"/Type\s*/Page\b", content)) or 1 + len(content) // _BYTES_PER_PAGE
