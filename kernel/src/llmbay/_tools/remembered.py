"""Convert the same plain data only once.

An agent passes its history and tools as dicts at every step. Getting the same objects back keeps
all that was derived from them: encodings, token counts, validators.
"""

from collections.abc import Callable
from typing import Any

import msgspec

_ROOM = 8 * 2**20  # bytes of input in each of the two halves; a million tokens fit in one
_OVERHEAD = 1024  # bytes counted for each entry
_pack = msgspec.msgpack.encode


class Remembered[T]:
    """`convert`, keyed by content, so that a dict which was edited is converted again."""

    def __init__(self, convert: Callable[[Any], T]) -> None:
        self._convert = convert
        self._recent: dict[bytes, T] = {}
        self._older: dict[bytes, T] = {}
        self._size = 0

    def __call__(self, data: Any) -> T:
        try:
            key = _pack(data)
        except TypeError, ValueError, OverflowError, RecursionError:  # not plain data
            return self._convert(data)
        if (found := self._recent.get(key)) is None:
            found = self._older.get(key) or self._convert(data)
            if len(key) < _ROOM:
                self._keep(key, found)
        return found

    def _keep(self, key: bytes, value: T) -> None:
        self._size += len(key) + _OVERHEAD
        if self._size > _ROOM:
            self._older, self._recent, self._size = self._recent, {}, len(key)
        self._recent[key] = value
