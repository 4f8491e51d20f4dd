"""What every reader gives: rows of named fields."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Protocol

Fields = dict[str, Any]
Rows = Iterator[tuple[int, Fields | str]]
"""The line on which each row starts, with its fields or with what is wrong with it."""


class Header(Protocol):
    """How a reader knows a table's header when it sees it."""

    wanted: str
    """The columns that it must have, in words."""

    def is_header(self, names: set[str]) -> bool:
        """`names` are plain names."""


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """What `Review text`, `review-text` and `review_text` have in common."""
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())
