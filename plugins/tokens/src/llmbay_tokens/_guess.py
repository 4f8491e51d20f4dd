"""Sizes without a vocabulary. Each errs on the high side, since an undercount overflows."""

from __future__ import annotations

import base64
import io
import math
import re
import string

from llmbay import Document, Image

_MEMBERS = {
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
    next((name for name, members in _MEMBERS.items() if byte in members), ".")
    for byte in range(256)
).encode()
# Tokens for each class of byte, and for each change of class, which is where tokenizers split.
# Fitted to lie just above the highest of o200k_base, cl100k_base and DeepSeek's vocabulary.
_WEIGHTS = {
    b"a": 0.15,
    b"A": 0.7,
    b"0": 0.36,
    b".": 0.52,
    b"n": 0.6,
    b" ": 0.1,
    b"2": 0.65,
    b"4": 3.0,
    b" a": 0.6,
    b".a": 0.65,
    b"na": 0.5,
    b"aA": 1.3,
    b"0a": 1.9,
    b" 0": 2.0,
    b"0.": 1.3,
    b"a" * 10: 1.2,
}

_UNSEEN_IMAGE = 2500
_LARGEST_IMAGE = 4800  # vendors scale larger ones down
_PAGE = 3000  # vendors send both a page's text and its picture
_UNSEEN_PAGES = 10
_BYTES_PER_PAGE = 20_000


def text_tokens(text: str, per_ideograph: float) -> float:
    """Every character of three bytes counts as an ideograph."""
    classes = text.encode(errors="replace").translate(_CLASS_OF_BYTE)
    weighed = [weight * classes.count(pattern) for pattern, weight in _WEIGHTS.items()]
    return sum(weighed) + per_ideograph * classes.count(b"3")


def media_tokens(block: Image | Document) -> int:
    try:
        content = base64.b64decode(block.split()[1])
    except ValueError:
        content = b""
    return _image_tokens(content) if isinstance(block, Image) else _pages(content) * _PAGE


def _image_tokens(content: bytes) -> int:
    """The higher of the two ways in which vendors charge: by area, and by 512-pixel tile."""
    import imagesize  # type: ignore[import-untyped]

    width, height = imagesize.get(io.BytesIO(content))
    if width <= 0 or height <= 0:
        return _UNSEEN_IMAGE
    shrink = min(1, 2048 / max(width, height), 768 / min(width, height))
    tiles = math.ceil(width * shrink / 512) * math.ceil(height * shrink / 512)
    return max(85 + 170 * tiles, min(math.ceil(width * height / 750), _LARGEST_IMAGE))


def _pages(content: bytes) -> int:
    if not content:
        return _UNSEEN_PAGES
    # Page objects may be compressed, and then only the file's size is left to go by.
    return len(re.findall(rb"/Type\s*/Page\b", content)) or 1 + len(content) // _BYTES_PER_PAGE
