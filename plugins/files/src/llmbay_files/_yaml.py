"""YAML as plain data, with the line of every key and list item.

A name is always text, exactly as written. A value is what YAML 1.2 makes it, so `no` and `off`
stay words, for the field that receives them to interpret. No message repeats a value.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

lazy import yaml

from ._disk import FileError

_DEEPEST = 50
_MOST_VALUES = 200_000  # with aliases expanded
_WORDS = {"true": True, "false": False}
_YES_OR_NO = {"yes", "no", "on", "off"}  # YAML 1.1 reads these as true and false.
_NULLS = {"", "~", "null", "Null", "NULL"}
_WHOLE = re.compile(r"[-+]?[0-9]{1,100}")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]{1,100}(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")

Place = tuple[str | int, ...]


class Spelt:
    """A number that a text field receives as it was written: `1.10` and `010`, not 1.1 and 10."""

    text: str

    def spelt(self, text: str) -> Self:
        self.text = text
        return self

    def __str__(self) -> str:
        return self.text


class SpeltInt(Spelt, int):
    pass


class SpeltFloat(Spelt, float):
    pass


@dataclass(frozen=True, repr=False)
class Document:
    data: dict[str, Any]
    lines: dict[Place, int]
    bare_words: frozenset[Place] = frozenset()
    """The places of values that are an unquoted yes, no, on or off, in any letter case."""


def parse_yaml(text: str, name: object, *, as_text: bool = False) -> Document | None:
    """A mapping, or None if the text holds nothing. With `as_text`, digits are not numbers."""
    reader = _Reader(name, as_text)
    data = reader.read(text)
    if not isinstance(data, dict | None):
        raise FileError(f"{name}: expected lines of `name: value`, with a space after the colon")
    if data is None:
        return None
    return Document(data, reader.lines, frozenset(reader.bare_words(data, ())))


def parse_value(text: str) -> Any:
    """What someone means by a value typed on the command line."""
    if text.startswith(("[", "{", '"', "'")):
        return _Reader("the value", as_text=False).read(text)
    return plain_value(text) if text else text


def plain_value(text: str) -> Any:
    if text in _NULLS:
        return None
    if _WHOLE.fullmatch(text):
        return int(text) if str(int(text)) == text else SpeltInt(text).spelt(text)
    if _DECIMAL.fullmatch(text):
        return float(text) if str(float(text)) == text else SpeltFloat(text).spelt(text)
    return _WORDS.get(text.lower(), text)


class _Reader:
    """Builds from the parser's events, so that limits apply before anything large exists."""

    def __init__(self, name: object, as_text: bool) -> None:
        self.lines: dict[Place, int] = {}
        self._name, self._as_text = name, as_text
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._bare_words: dict[int, str] = {}  # by identity, which aliases and merges preserve
        self._count = self._depth = 0
        self._events: Iterator[Any] = iter(())

    def read(self, text: str) -> Any:
        found, text = None, text.removeprefix("\ufeff")
        try:
            self._events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
            for event in self._events:
                if _kind(event) == "DocumentStartEvent":
                    value = self._value(next(self._events), ())
                    if found is not None and value is not None:
                        self._refuse(event, "a second document starts here; remove the ---")
                    found = found if value is None else value
            return found
        except yaml.MarkedYAMLError as error:
            fault = _syntax_fault(error, text.split("\n"))
        except yaml.reader.ReaderError:
            fault = " holds a control character; save it as plain UTF-8 text"
        raise FileError(f"{self._name}:{fault}")  # out here, the parser's error is not attached

    def bare_words(self, value: Any, place: Place) -> Iterator[Place]:
        if id(value) in self._bare_words:
            yield place
        elif self._bare_words and isinstance(value, dict | list):
            for name, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from self.bare_words(item, (*place, name))

    def _value(self, event: Any, place: Place) -> Any:
        kind, counted, outer_depth = _kind(event), self._count, self._depth
        if kind == "AliasEvent":
            if event.anchor not in self._anchors:
                self._refuse(event, "* refers to no earlier anchor; put the value in quotes")
            value, size, height = self._anchors[event.anchor]
            self._spend(event, size, len(place) + height)
            return value
        self._depth = 0
        self._spend(event, 1, len(place))
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self._refuse(event, "tags are not supported; put a value that starts with ! in quotes")
        if kind == "ScalarEvent":
            value = self._scalar(event)
        elif kind == "SequenceStartEvent":
            value = self._sequence(place)
        else:
            value = self._mapping(place)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - counted, self._depth - len(place)
        self._depth = max(self._depth, outer_depth)
        return value

    def _scalar(self, event: Any) -> Any:
        self._spend(event, len(event.value) // 64, 0)  # an alias repeats a long text too
        if event.style or event.tag:
            return event.value
        if event.value.lower() in _YES_OR_NO:
            self._bare_words[id(event.value)] = event.value
        if self._as_text and event.value not in _NULLS:
            return event.value
        return plain_value(event.value)

    def _sequence(self, place: Place) -> list[Any]:
        items = []
        for index, item in enumerate(self._children()):
            self.lines[(*place, index)] = item.start_mark.line + 1
            items.append(self._value(item, (*place, index)))
        return items

    def _mapping(self, place: Place) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key in self._children():
            if _kind(key) != "ScalarEvent":
                self._refuse(key, "expected a name before the colon")
            here = (*place, key.value)
            if key.value in own:
                self._refuse(
                    key, f"{key.value} is given twice, first on line {self.lines[here]}; remove one"
                )
            self.lines[here] = key.start_mark.line + 1
            own[key.value] = self._value(next(self._events), here)
            if key.value == "<<" and not all(isinstance(m, dict) for m in _listed(own["<<"])):
                self._refuse(key, "<< takes a mapping, or a list of mappings")
        for merged in _listed(own.pop("<<", [])):
            own |= {name: value for name, value in merged.items() if name not in own}
        return own

    def _children(self) -> Iterator[Any]:
        while not _kind(event := next(self._events)).endswith("EndEvent"):
            yield event

    def _spend(self, event: Any, values: int, depth: int) -> None:
        self._count, self._depth = self._count + values, max(self._depth, depth)
        if self._count > _MOST_VALUES:
            self._refuse(event, f"more than {_MOST_VALUES:,} values, counting what aliases repeat")
        if depth > _DEEPEST:
            self._refuse(event, f"nested more than {_DEEPEST} deep")

    def _refuse(self, event: Any, fault: str) -> NoReturn:
        raise FileError(f"{self._name}:{event.start_mark.line + 1}: {fault}")


def _kind(event: object) -> str:
    return type(event).__name__


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _syntax_fault(error: Any, lines: Sequence[str]) -> str:
    line = min(error.problem_mark.line, len(lines) - 1)
    if re.match(r"\s*\t", lines[line]):
        return f"{line + 1}: indented with a tab; use spaces"
    if lines[line].startswith("```"):
        return f"{line + 1}: a Markdown fence; remove it"
    for number, text in enumerate(lines[: line + 1], 1):
        if re.match(r" *(?:[\w.-]+:)?\xa0", text):
            return f"{number}: a non-breaking space, as web pages have; type an ordinary one"
    opened = error.context_mark.line if error.context_mark else line
    context = f" ({error.context} from line {opened + 1})" if opened < line else ""
    return f"{line + 1}: not valid YAML: {error.problem}{context}; check colons, quotes and indents"
