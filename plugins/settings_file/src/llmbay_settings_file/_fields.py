"""Find the place in the file that `openai.models.gpt-4.1.maxOutput` means.

A field may be spelt in several ways, and has no dot in it. A name that the user chose, such as a
route's or a model's, is exact and may have dots. The sections' models tell which is which.
"""

import re
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pydantic

from llmbay import ModelFacts, RouteSettings, Section, SettingsError, field_key

Field = str | tuple[str, ...]
"""Dotted, or already split."""


class Place(NamedTuple):
    path: tuple[str, ...]
    """Spelt as in the file, as far as the file has it."""
    twins: list[tuple[str, ...]]
    """Further spellings of the same field, which the file must not have."""
    unknown: tuple[str, ...] | None
    """The path up to the first field that no plugin declares."""


def plugin_keys(model: type, sections: Sequence[Section]) -> dict[str, Any]:
    """The keys that plugins add to a route or a model."""
    if issubclass(model, RouteSettings):
        return {key: kind for section in sections for key, kind in section.route_keys.items()}
    if issubclass(model, ModelFacts):
        return {key: kind for section in sections for key, kind in section.model_keys.items()}
    return {}


def find(field: Field, data: Mapping[str, Any], sections: Sequence[Section]) -> Place:
    dotted = isinstance(field, str)
    parts = field.split(".") if isinstance(field, str) else list(field)
    if not parts or not all(parts):
        raise SettingsError("Expected a field such as retry.max_retries.")
    path: tuple[str, ...] = ()
    twins: list[str] = []
    unknown = None
    fields: dict[str, Any] | None = {"model": str} | {s.name: s.model for s in sections}
    kind: Any = None
    while parts:
        if fields is None:
            kind = _item_kind(kind)
            length = _name_length(parts, data, _fields(kind, sections)) if dotted else 1
            name, parts, twins = ".".join(parts[:length]), parts[length:], []
        else:
            typed = parts.pop(0)
            declared = _spellings(typed, fields)
            name, *twins = _spellings(typed, data) or declared or [typed]
            kind = fields[declared[0]] if declared else None
            unknown = unknown or (None if declared else (*path, name))
        path, fields = (*path, name), _fields(kind, sections)
        data = below if isinstance(below := data.get(name), dict) else {}
    return Place(path, [(*path[:-1], twin) for twin in twins], unknown)


def _spellings(typed: str, names: Mapping[str, Any]) -> list[str]:
    return [name for name in names if field_key(name) == field_key(typed)]


def _name_length(parts: list[str], present: Mapping[str, Any], inner: dict[str, Any] | None) -> int:
    for length in range(len(parts), 0, -1):
        # `gpt-4` in the file is not the start of `gpt-4.1`.
        ends_here = length == len(parts) or inner is None or _spellings(parts[length], inner)
        if ends_here and ".".join(parts[:length]) in present:
            return length
    if inner is None:
        return 1
    known = (length for length in range(1, len(parts)) if _spellings(parts[length], inner))
    misspelt = len(parts) > 1 and re.fullmatch(r"[A-Za-z_-]+", parts[-1])
    return next(known, len(parts) - bool(misspelt))


def _choices(kind: Any) -> Iterator[Any]:
    """The types behind unions and annotations."""
    origin = typing.get_origin(kind)
    if origin is None or (isinstance(origin, type) and issubclass(origin, Mapping | Sequence)):
        yield kind
    else:
        for argument in typing.get_args(kind):
            yield from _choices(argument)


def _fields(kind: Any, sections: Sequence[Section]) -> dict[str, Any] | None:
    for choice in _choices(kind):
        if isinstance(choice, type) and issubclass(choice, pydantic.BaseModel):
            own = {f.alias or name: f.annotation for name, f in choice.model_fields.items()}
            return own | plugin_keys(choice, sections)
    return None


def _item_kind(kind: Any) -> Any:
    mappings = (c for c in _choices(kind) if typing.get_origin(c) in (dict, Mapping))
    return next((typing.get_args(mapping)[1] for mapping in mappings), None)
