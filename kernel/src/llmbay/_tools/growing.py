"""Read an answer's JSON while it arrives, for display. Nothing here checks it.

Each character is read once. A snapshot copies the containers that are still open, so a large
value gets one only after it has grown enough to pay for it, and the whole takes linear time.
"""

import json
import re
from typing import Any

from .calls import valid_unicode
from .json_text import MAX_NESTING

_ENTRIES_PER_CHARACTER = 32  # what a snapshot may copy for each character that has arrived
_CHARACTERS_PER_ENTRY = 32  # copying text is that much cheaper
_TOKEN = re.compile(r'[\s,:]*+(?:([{}\[\]"])|([^\s,:{}\[\]"]++))?')
# A high surrogate waits until what follows it is known, since that may be its other half.
_WHOLE_CHARACTERS = re.compile(
    r'(?:[^"\\]++|\\[^u]|\\u[dD][89abAB]..(?:\\u....|(?=[^\\]|\\[^u]))|\\u(?![dD][89abAB])....)*+',
    re.DOTALL,
)
_LONGEST_NUMBER = 1000
_decode = json.JSONDecoder(strict=False).decode


class _Open:
    __slots__ = ("entries", "key")

    def __init__(self, entries: Any) -> None:
        self.entries = entries
        self.key: str | None = None

    @property
    def awaits_key(self) -> bool:
        return self.key is None and isinstance(self.entries, dict)


class GrowingJson:
    def __init__(self, wrapped: bool) -> None:
        """With `wrapped`, the value may come bare or under the key `value`."""
        self._wrapped = wrapped
        self._opening = re.compile(r"[{\[]" if wrapped else r"\{")
        self._unread = ""
        self._open: list[_Open] = []
        self._string: list[str] | None = None
        self._string_size = 0
        self._whole: Any = None
        self._changed = False
        self._credit = 0

    def add(self, text: str) -> list[Any]:
        """Read on. The list holds a snapshot if one is due."""
        if self._whole is not None:
            return []
        self._read(self._unread + text)
        self._credit += len(text) * _ENTRIES_PER_CHARACTER
        cost = sum([len(level.entries) for level in self._open])
        is_due = self._credit >= cost + self._string_size // _CHARACTERS_PER_ENTRY
        return self.flush() if is_due else []

    def flush(self) -> list[Any]:
        """The list holds a snapshot if anything has changed since the last."""
        if not self._changed:
            return []
        self._changed, self._credit = False, 0
        value = self._snapshot() if self._open else self._whole
        if self._wrapped and isinstance(value, dict) and value.keys() <= {"value"}:
            return list(value.values())
        return [value]

    def _snapshot(self) -> Any:
        inner: Any = None
        if self._string is not None and not self._open[-1].awaits_key:
            inner = "".join(self._string)
            self._string = [inner]
        for level in reversed(self._open):
            entries = level.entries.copy()
            if inner is not None:
                _put(entries, level.key, inner)
            inner = entries
        return inner

    def _read(self, text: str) -> None:
        position, self._unread = 0, ""
        while position < len(text) and self._whole is None:
            if not self._open:
                if not (opening := self._opening.search(text, position)):
                    return
                position = opening.start()
            try:
                read = self._read_token if self._string is None else self._read_string
                position = read(text, position)
            except ValueError:  # that bracket began prose, so the value is still to come
                self._open, self._string, self._changed = [], None, False
                position += 1

    def _read_token(self, text: str, position: int) -> int:
        token = _TOKEN.match(text, position)
        assert token
        mark, word = token.groups()
        if word and token.end() == len(text) and len(word) < _LONGEST_NUMBER:
            self._unread = word  # it may go on
        elif word:
            self._add(_decode(word))
        elif mark == '"':
            self._string = []
        elif mark in ("{", "["):
            if len(self._open) == MAX_NESTING or (self._open and self._open[-1].awaits_key):
                raise ValueError("no value can begin here")
            self._changed = self._changed or bool(self._open)
            self._open.append(_Open({} if mark == "{" else []))
        elif mark:
            changed, closed = self._changed, self._open.pop().entries
            self._add(closed)
            self._changed = changed or not (closed or self._open)  # it was shown while open
        return token.end()

    def _read_string(self, text: str, position: int) -> int:
        characters = _WHOLE_CHARACTERS.match(text, position)
        assert characters
        assert self._string is not None
        is_key, end = self._open[-1].awaits_key, characters.end()
        if piece := characters[0]:
            self._string.append(valid_unicode(_decode(f'"{piece}"')) if "\\" in piece else piece)
            self._string_size += len(piece)
            self._changed = self._changed or not is_key
        if text[end : end + 1] != '"':
            self._unread = text[end:]
            return len(text)
        whole, self._string, self._string_size = "".join(self._string), None, 0
        if is_key:
            self._open[-1].key = whole
        else:
            changed = self._changed
            self._add(whole)
            self._changed = changed or not whole
        return end + 1

    def _add(self, value: Any) -> None:
        if not self._open:
            self._whole = value
        elif (level := self._open[-1]).awaits_key:
            raise ValueError("a key was expected")
        else:
            _put(level.entries, level.key, value)
            level.key = None
        self._changed = True


def _put(entries: Any, key: str | None, value: Any) -> None:
    if key is None:
        entries.append(value)
    else:
        entries[key] = value
