"""Split merged settings among the plugins' sections, and say where each fault was written."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pydantic

from .errors import SettingsError
from .fallbacks import Written, refuse_fallback, written_of
from .layers import Layer, merge
from .routes import Route
from .settings import (
    FieldError,
    FieldPath,
    Section,
    Validation,
    faults,
    field_key,
    nearest,
    unknown_field,
)

_MOST_FAULTS = 5


class Sections:
    def __init__(self, sections: Sequence[Section], layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._context = Validation(
            {key: kind for section in sections for key, kind in section.route_keys.items()},
            {key: kind for section in sections for key, kind in section.model_keys.items()},
        )
        self._given: dict[str, Any] = {}
        self._misspelt: dict[str, str] = {}
        self.warnings: list[str] = []
        names = {field_key(name): name for name in ("model", *(s.name for s in sections))}
        merged, self._joins = merge(layers)
        for key, value in merged.items():
            name = names.get(field_key(key))
            if name in self._given:
                raise SettingsError(self._at((key,), f"{name} is given twice; remove one"))
            if name:
                self._given[name] = value
            elif match := nearest(key, names.values(), 0.8):
                self._misspelt[match] = key
            elif value is None or isinstance(value, Mapping):
                self.warnings.append(
                    self._at((key,), "ignored: no installed plugin has this section")
                )
            else:
                # Most likely it lost its indentation, which leaves its section on defaults.
                raise SettingsError(self._at((key,), unknown_field(key, list(names.values()))))

    def validate(self, section: Section) -> pydantic.BaseModel:
        given = self._value(section.name)
        if given is None and _defaults_suffice(section.model):
            return section.model.model_construct()
        settings = section.model.model_validate(
            {} if given is None else given, context=self._context
        )
        for key in dict.fromkeys(self._context.unclaimed):
            self.warnings.append(
                self._at((section.name,), f"{key} ignored: no installed plugin has it")
            )
        self._context.unclaimed.clear()
        return settings

    def written(
        self, name: str, routes: Sequence[Route], earlier: Mapping[str, Written]
    ) -> dict[str, Written]:
        """What is written of each route that the section has had. Raises if one falls back."""
        lost, borrowed = (
            [at[1:] for at in places if at and field_key(at[0]) == field_key(name)]
            for places in (self._joins.lost_key_name, self._joins.borrowed_url)
        )
        written = written_of(routes, name, self._given.get(name), borrowed)
        for route in routes:
            now = written[route.name]
            refuse_fallback(route, earlier.get(route.name, Written()), now, lost)
            if now.place in lost and not now.key_names:
                fault = (
                    "sends no key: the api_key_env or auth beneath it was given for another origin"
                )
                self.warnings.append(self._at((name, *now.place), fault))
        return {**earlier, **written}

    def model(self) -> str | None:
        model = self._value("model")
        if model is None or (isinstance(model, str) and re.fullmatch(r"[^/\s]+/.+", model)):
            return model
        raise ValueError("expected route/model-id")

    def _value(self, name: str) -> Any:
        if name in self._misspelt:
            raise ValueError(f"unknown section; did you mean {name}?")
        for layer in self._layers:
            for (section, *path), fault in layer.faults.items():
                if field_key(section) == field_key(name):
                    raise FieldError(tuple(path), fault)
        return self._given.get(name)

    def explain(self, name: str, error: Exception) -> str:
        if isinstance(error, pydantic.ValidationError):
            found = faults(error)[:_MOST_FAULTS]
        else:
            found = [(error.path if isinstance(error, FieldError) else (), str(error))]
        written = self._misspelt.get(name, name)
        return "; ".join(self._at((written, *path), message) for path, message in found)

    def _at(self, path: FieldPath, message: str) -> str:
        places = (layer.locate(path) for layer in reversed(self._layers) if layer.locate)
        place = next(filter(None, places), "settings")
        return f"{place}: {'.'.join(map(str, path))}: {message}"


def _defaults_suffice(model: type[pydantic.BaseModel]) -> bool:
    """Then an absent section needs no validator, and building those is much of the start-up."""
    validators = model.__pydantic_decorators__.model_validators.keys() - {"_respell"}
    fields = model.model_fields.values()
    return not (
        validators or any(field.is_required() or field.validate_default for field in fields)
    )
