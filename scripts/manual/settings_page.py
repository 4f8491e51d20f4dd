"""Write the tables of the settings reference from the plugins' pydantic models.

A field's type comes from its JSON Schema, which says what people may write, and its meaning from
its docstring. A nested field is named by its path, as `llmbay config set` takes it.
"""

import json
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_args

import griffe
import pydantic

from llmbay import Kernel, ModelFacts, Params, RouteSettings, Section
from llmbay_llm_http import HttpRouteSettings
lazy from llmbay_llm_local import Local

type Model = type[pydantic.BaseModel]
type Schema = Mapping[str, Any]

MARK = "<!-- The rest is written by scripts/manual, from the models and their docstrings. -->"
SHARED: dict[Model, str] = {
    RouteSettings: "Routes",
    HttpRouteSettings: "HTTP routes",
    ModelFacts: "Models",
    Params: "Parameters",
}
WORDS = {"string": "text", "boolean": "switch", "object": "mapping"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤"}


def with_current_tables(page: str) -> str:
    """The page's hand-written head, and then a table for each shared model and each section."""
    sections = sorted(_sections(), key=lambda section: section.name)
    headings = SHARED | {section.model: f"`{section.name}`" for section in sections}
    tables = [_table(model, headings, sections) for model in headings]
    return "\n\n".join([page.partition(MARK)[0] + MARK, *tables]) + "\n"


def _sections() -> list[Section]:
    if not find_spec("llmbay_llm_local"):  # Installing it would bring in PyTorch.
        sys.path.append(str(Path(__file__).parents[2] / "plugins" / "llm_local" / "src"))
    with tempfile.TemporaryDirectory() as home, Kernel(home=home) as kernel:
        if not kernel.host.plugin(Local):
            kernel.add_plugin(Local)
        return kernel.host.generation.sections


def _table(model: Model, headings: Mapping[Model, str], sections: list[Section]) -> str:
    base = next((each for each in model.__mro__[1:] if each in SHARED), None)
    names = [name for name in model.model_fields if not base or _is_own(model, base, name)]
    names.sort(key=lambda name: name not in model.__annotations__)  # Inherited ones go last.
    listed = {each: _link(heading) for each, heading in headings.items()}
    rows = list(_rows(model, names, "", listed))
    for section in sections:
        added = {RouteSettings: section.route_keys, ModelFacts: section.model_keys}.get(model, {})
        for name, kind in added.items():
            holder = pydantic.create_model("Added", **{name: (kind | None, None)})
            origin = f"Added by the plugin of {listed[section.model]}."
            rows += _rows(holder, [name], "", listed, origin)
    also = f"It also takes the fields under {listed[base]}." if base else ""
    lines = ["| Field | Type | Default | Meaning |", "|---|---|---|---|", *rows]
    parts = [f"## {headings[model]}", f"{_summary(model)} {also}".strip(), "\n".join(lines)]
    return "\n\n".join(filter(None, parts))


def _is_own(model: Model, base: Model, name: str) -> bool:
    """Whether the field is missing from the base's table, or has another default there."""
    inherited = base.model_fields.get(name)
    return inherited is None or inherited.default != model.model_fields[name].default


def _rows(
    model: Model, names: list[str], prefix: str, listed: dict[Model, str], origin: str = ""
) -> Iterator[str]:
    """`listed` says where a model's fields already stand, so that they are written once."""
    described = model.model_json_schema()
    for name in names:
        field = model.model_fields[name]
        path, schema = prefix + (field.alias or name), described["properties"][field.alias or name]
        nested = _model_within(field.annotation)
        kind = _type(schema, described.get("$defs", {}))
        meaning = origin or _field_docstring(model, name)
        if nested is None:
            yield f"| `{path}` | {kind} | {_default(field)} | {meaning} |"
            continue
        if kind.startswith(("mapping of", "list of")):
            path += ".NAME" if kind.startswith("mapping") else "[]"
        if issubclass(model, nested):
            yield f"| `{path}` | the fields above | | {meaning} |"
        elif nested in listed:
            yield f"| `{path}` | as {listed[nested]} | | {meaning} |"
        else:
            listed[nested] = f"`{path}`"
            about = f"{_summary(nested)} {origin}" if origin else meaning
            yield f"| `{path}` | fields | | {about} |"
            yield from _rows(nested, list(nested.model_fields), f"{path}.", listed)


def _model_within(annotation: Any) -> Model | None:
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        return annotation
    return next(filter(None, map(_model_within, get_args(annotation))), None)


def _type(schema: Schema, definitions: Mapping[str, Schema]) -> str:
    match schema:
        case {"$ref": reference}:
            return _type(definitions[reference.rpartition("/")[2]], definitions)
        case {"enum": values}:
            return ", ".join(_written(value) for value in values if value is not None)
        case {"const": value}:
            return _written(value)
        case {"anyOf": choices}:
            kinds = (_type(each, definitions) for each in choices if each.get("type") != "null")
            return " or ".join(dict.fromkeys(kinds))
        case {"type": "array", "items": items}:
            return f"list of {_type(items, definitions)}"
        case {"additionalProperties": dict(values)} if kind := _type(values, definitions):
            return f"mapping of {kind}"
        case {"type": kind}:
            bounds = [f"{sign} {schema[key]:g}" for key, sign in BOUNDS.items() if key in schema]
            return f"{WORDS.get(kind, kind)} {', '.join(bounds)}".strip()
    return ""


def _default(field: pydantic.fields.FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    if isinstance(default, tuple):
        return ", ".join(map(_written, default))
    return "" if default in (None, {}) else _written(default)


def _written(value: object) -> str:
    return f"`{value if isinstance(value, str) and value else json.dumps(value)}`"


def _link(heading: str) -> str:
    return f"[{heading}](#{re.sub(r'[^\w ]', '', heading).replace(' ', '-').lower()})"


def _summary(model: Model) -> str:
    """The first sentence of its docstring. The rest is written for programmers."""
    return re.split(r"(?<=\.)\s", model.__doc__ or "")[0]


def _field_docstring(model: Model, name: str) -> str:
    """Python drops the docstring of an attribute, so it is read from the source."""
    for owner in model.__mro__:
        package, _, module = owner.__module__.partition(".")
        if package.startswith("llmbay"):
            source = _source(package)[module] if module else _source(package)
            member = source[owner.__qualname__].members.get(name)
            if member and member.docstring:
                return member.docstring.value.replace("\n", " ")
    raise ValueError(f"The manual needs a docstring for the setting {model.__name__}.{name}.")


_source = cache(griffe.load)
