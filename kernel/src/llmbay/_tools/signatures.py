"""Read a function's parameters, and what its annotations and its docstring say of them."""

import inspect
import typing
from annotationlib import Format
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import pydantic
lazy import docstring_parser


def docstring(function: Callable[..., Any]) -> str:
    """For a callable object, that of its `__call__`, or else that of its class."""
    call = type(function).__call__
    own = inspect.getdoc(call) if inspect.isfunction(call) and call.__doc__ else None
    return own or inspect.getdoc(function) or ""


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """A hidden parameter's type may exist only for type checkers, so none has to resolve."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def arguments_model(
    function: Callable[..., Any], described: Callable[..., Any], name: str, hide: set[str]
) -> type[pydantic.BaseModel]:
    """`described` is the function itself, or the one within a partial."""
    fields: dict[str, Any] = {}
    for key, parameter in parameters_of(function).items():
        if key in hide:
            continue
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"its parameter {key!r} cannot be passed by name")
        kind = _type_of(parameter, described)
        default = ... if parameter.default is parameter.empty else parameter.default
        # Aliased, because parameters such as `schema` or `_id` cannot name a pydantic field.
        notes = [pydantic.Field(alias=key)]
        if text := _annotated_text(kind):
            notes.append(pydantic.Field(description=text))  # a Field as the default outranks it
        fields[f"field_{key}"] = (typing.Annotated[kind, *notes], default)
    return pydantic.create_model(name, __config__={"extra": "forbid"}, **fields)


def _type_of(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    """With every name resolved, however deep it stands. Raises NameError for an unknown one."""
    if parameter.annotation is parameter.empty:
        return Any
    alone = SimpleNamespace(__annotations__={"kind": parameter.annotation})
    generics = {each.__name__: each for each in getattr(function, "__type_params__", ())}
    return typing.get_type_hints(alone, _namespace(function), generics, include_extras=True)["kind"]


def _annotated_text(kind: Any) -> str | None:
    """The description of a Field, or else plain text, also within an alias or `... | None`."""
    if type(None) in (members := typing.get_args(kind)) and len(members) == 2:
        kind = members[members[0] is type(None)]
    if isinstance(kind, typing.TypeAliasType):
        kind = kind.__value__
    notes = getattr(kind, "__metadata__", ())[::-1]
    texts = [*(getattr(note, "description", None) for note in notes), *notes]
    return next((text for text in texts if isinstance(text, str)), None)


def with_docstring_texts(parameters: dict[str, Any], text: str) -> dict[str, Any]:
    """The schema, in which the docstring describes each parameter that nothing else does."""
    texts = _parameter_texts(text)
    fields = {
        name: {"description": texts[name]} | field if name in texts else field
        for name, field in parameters["properties"].items()
    }
    return parameters | {"properties": fields}


def _parameter_texts(text: str) -> dict[str, str]:
    """From a section in the style of Google, NumPy, Sphinx or Epydoc."""
    if "\n" not in text and ":" not in text:
        return {}

    # The parser dedents all but the first line, which would flatten a section that begins there.
    try:
        parameters = docstring_parser.parse("\n" + text).params
    except docstring_parser.ParseError, IndexError:
        return {}
    return {
        name.strip(): parameter.description.strip()
        for parameter in parameters
        if parameter.description
        for name in parameter.arg_name.split(",")
    }


def _namespace(function: Callable[..., Any]) -> dict[str, Any]:
    return getattr(inspect.unwrap(function), "__globals__", None) or dict(
        getattr(inspect.getmodule(function), "__dict__", {})
    )
