"""Settings sections: how plugins declare them, and how what people type is validated.

No message built here repeats a value, because a value may be a key pasted in the wrong place.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, ClassVar, Literal, Self
lazy import difflib

import msgspec
import pydantic

FieldPath = tuple[str | int, ...]
_KEY_FIELDS = {"apikey", "key", "token", "secret", "password", "apitoken", "authtoken"}
ANSWER_NEUTRAL = "llmbay: this field cannot change an answer"
"""Mark a field as `Annotated[int, ANSWER_NEUTRAL]`, and caches leave it out of their keys."""


def field_key(name: object) -> str:
    """What `base_url`, `baseURL` and `base-url` have in common."""
    return str(name).replace("-", "").replace("_", "").lower()


def nearest(name: object, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_key = {field_key(candidate): candidate for candidate in known}
    found = difflib.get_close_matches(field_key(name), by_key, n=1, cutoff=cutoff)
    return by_key[found[0]] if found else None


class Section(msgspec.Struct, frozen=True):
    """A plugin's part of the settings, and the keys that it adds to every route or model."""

    name: str
    model: type[pydantic.BaseModel]
    route_keys: Mapping[str, Any] = {}
    """Names and types of the fields that it adds to every route."""
    model_keys: Mapping[str, Any] = {}
    """Names and types of the fields that it adds to every model."""
    gives_way: bool = False
    """The plugin is only a default. It steps aside for another that has this section, and its
    route of this name, unless that has settings, steps aside for another of the same name."""


class FieldError(ValueError):
    """Raised by a validator to blame a field beneath the value that it was given."""

    def __init__(self, path: FieldPath, message: str) -> None:
        super().__init__(message)
        self.path = path


class Validation(msgspec.Struct):
    """The context of one validation: other plugins' keys, and the ones that nobody claimed."""

    route_keys: Mapping[str, Any] = {}
    model_keys: Mapping[str, Any] = {}
    unclaimed: list[str] = []


class Settings(pydantic.BaseModel):
    """The base for settings models: frozen, any spelling of a field, no unknown fields."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        hide_input_in_errors=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )
    _plugin_keys: ClassVar[Literal["route_keys", "model_keys"] | None] = None
    half_written_fault: ClassVar[str | None] = None
    """If set, a heading with no value under it is refused with this. `{}` still means defaults."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _respell(cls, given: Any, info: pydantic.ValidationInfo) -> Any:
        if cls.half_written_fault and info.context and _is_half_written(given):
            raise ValueError(cls.half_written_fault)
        if given is None:
            return {}
        if not isinstance(given, Mapping):
            return given
        context = info.context if isinstance(info.context, Validation) else Validation()
        plugin_keys = getattr(context, cls._plugin_keys) if cls._plugin_keys else {}
        spellings = _spellings(cls) | {field_key(key): key for key in plugin_keys}
        values: dict[str, Any] = {}
        for key, value in given.items():
            name = spellings.get(field_key(key))
            if name is None:
                known = list(spellings.values())
                if (
                    cls._plugin_keys
                    and isinstance(value, Mapping)
                    and not nearest(key, known, 0.75)
                ):
                    context.unclaimed.append(str(key))
                    continue
                raise FieldError((str(key),), unknown_field(key, known))
            if name in values:
                raise FieldError((str(key),), f"{name} is given twice; remove one")
            if name in plugin_keys:
                values[name] = _validate_plugin_key(name, plugin_keys[name], value, context)
            elif value is not None or name not in _containers(cls):
                values[name] = value
        return values

    def updated(self, overrides: Self | None) -> Self:
        """A copy with the fields that were given in `overrides`, defaults aside."""
        if overrides is None or not overrides.model_fields_set:
            return self
        return self.model_copy(
            update={k: getattr(overrides, k) for k in overrides.model_fields_set}
        )


def _is_half_written(given: object) -> bool:
    values = list(given.values()) if isinstance(given, Mapping) else [given]
    return bool(values) and all(value is None for value in values)


@cache
def _spellings(model: type[Settings]) -> dict[str, str]:
    return {
        field_key(spelling): info.alias or name
        for name, info in model.model_fields.items()
        for spelling in (name, info.alias or name)
    }


@cache
def _containers(model: type[Settings]) -> set[str]:
    """The fields for which a heading with nothing under it means the default."""
    fields = model.model_fields.items()
    return {name for name, f in fields if f.default_factory or isinstance(f.default, (dict, tuple))}


def unknown_field(key: object, known: list[str]) -> str:
    if field_key(key) in _KEY_FIELDS:
        return (
            "a key does not belong in settings; store it with `llmbay keys set NAME` or in an "
            "environment variable, and write `api_key_env: NAME` here"
        )
    if match := nearest(key, known):
        return f"unknown field; did you mean {match}?"
    return f"unknown field; the fields are {', '.join(dict.fromkeys(known))}"


_adapter = cache(pydantic.TypeAdapter)


def _validate_plugin_key(name: str, kind: Any, value: Any, context: Validation) -> Any:
    try:
        return _adapter(kind).validate_python(value, context=context)
    except pydantic.ValidationError as error:
        path, message = faults(error)[0]
        raise FieldError((name, *path), message) from None


def faults(error: pydantic.ValidationError) -> list[tuple[FieldPath, str]]:
    """Each fault as the field's path and a message."""
    found = []
    for detail in error.errors(include_input=False, include_url=False):
        cause = detail.get("ctx", {}).get("error")
        path = (*detail["loc"], *(cause.path if isinstance(cause, FieldError) else ()))
        expected = "expected fields beneath it" if detail["type"] == "model_type" else detail["msg"]
        found.append((path, str(cause or expected)))
    return found
