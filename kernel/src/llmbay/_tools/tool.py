"""Tools that a model may call, and the check of each call. The kernel never runs one."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any

import msgspec
import pydantic

from .._core.errors import LLMError
from .calls import Problem, ToolCall, valid_unicode
from .names import sent_name
from .problems import Mismatch
from .schema import Schema, parse_json


class ToolError(Exception):
    """Raised by a tool whose message is meant for the model to read."""


class Tool:
    """A name, a description and a JSON Schema. With `strict`, the provider enforces it too."""

    function: Callable[..., Any] | None = None
    # These are for whoever runs the function, such as a conversation.
    concurrent: bool = False
    """Its calls may overlap with neighbouring calls that are marked too."""
    needs_approval: bool = False
    timeout: float | None = None
    _typed: type[pydantic.BaseModel] | None = None

    def __init__(
        self,
        name: str,
        description: str = "",
        parameters: Mapping[str, Any] | None = None,
        *,
        strict: bool = False,
        concurrent: bool = False,
        needs_approval: bool = False,
        timeout: float | None = None,
    ) -> None:
        if (
            not (isinstance(name, str) and name.strip() and name.isprintable())
            or name == "<lambda>"
        ):
            raise LLMError(
                f"{name!r} cannot name a tool. Give it a name such as 'get_weather'.",
                code="invalid_request",
            )
        self.name, self.description, self.strict = name, valid_unicode(description), strict
        self._schema = Schema(parameters or {"type": "object", "properties": {}}, f"tool {name!r}")
        self.parameters = self._schema.root
        self._mark(concurrent, needs_approval, timeout)
        self.memo: dict[Hashable, Any] = {}
        """Where plugins keep what they derive from this tool."""

    @classmethod
    def from_function(
        cls,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        strict: bool = False,
        hide: Iterable[str] = (),
        concurrent: bool = False,
        needs_approval: bool = False,
        timeout: float | None = None,
    ) -> Tool:
        """Describe a typed function. Parameters named in `hide` are the caller's to supply."""
        described, hidden = function, set(hide)
        if isinstance(function, partial):  # what the program has bound is not the model's to change
            described, hidden = function.func, hidden | function.keywords.keys()
        name = name or getattr(described, "__name__", "")
        try:
            typed = _arguments_model(function, _namespace(described), name, hidden)
            parameters = typed.model_json_schema()
        except (pydantic.PydanticUserError, NameError, SyntaxError, TypeError) as error:
            raise LLMError(
                f"The function {name!r} cannot be a tool: {str(error).splitlines()[0]}. Give it "
                "named parameters of types that JSON can carry, or pass Tool(name=, parameters=).",
                code="invalid_request",
            ) from None
        for schema in (parameters, *parameters["properties"].values()):
            schema.pop("title", None)  # it repeats the name, at a price in tokens
        tool = cls(name, description or inspect.getdoc(described) or "", parameters, strict=strict)
        tool.function, tool._typed = function, typed
        tool._mark(concurrent, needs_approval, timeout)
        return tool

    def _mark(self, concurrent: bool, needs_approval: bool, timeout: float | None) -> None:
        if timeout is not None and not (isinstance(timeout, (int, float)) and timeout > 0):
            raise LLMError(
                "timeout= takes a number of seconds above 0, or None.", "invalid_request"
            )
        self.concurrent, self.needs_approval, self.timeout = concurrent, needs_approval, timeout

    def bind(self, call: ToolCall) -> dict[str, Any]:
        """The call's arguments as the function's annotated types: `function(**tool.bind(call))`."""
        arguments = call.arguments
        if self._typed is None:
            return arguments
        if call.checked:  # the function's own defaults, which their JSON form may not do justice
            arguments = self._schema.accepted(parse_json(call.raw), null_means_absent=self.strict)
        value = self._typed.model_validate_json(msgspec.json.encode(arguments))
        return {str(f.alias): getattr(value, key) for key, f in self._typed.model_fields.items()}

    def check(self, call: ToolCall) -> ToolCall:
        """The call with its defaults filled in, or with `error` set."""
        try:
            written = parse_json(call.raw)
            if not isinstance(written, dict):
                raise Mismatch([Problem("wrong_type", "The arguments must be a JSON object.")])
            given = self._schema.accepted(written, null_means_absent=self.strict)
            if self._typed:
                self._typed.model_validate_json(msgspec.json.encode(given))
        except Mismatch as mismatch:
            return msgspec.structs.replace(call, error=mismatch.problem)
        except pydantic.ValidationError as error:
            return msgspec.structs.replace(call, error=Mismatch.from_pydantic(error).problem)
        arguments = self._schema.with_defaults(given)
        checked = None if arguments == written else msgspec.json.encode(arguments).decode()
        return msgspec.structs.replace(call, checked=checked)

    def copy_for(self, function: Callable[..., Any] | None) -> Tool:
        """A tool of the caller's own, which shares all that was derived from this one."""
        tool = object.__new__(type(self))
        vars(tool).update(vars(self), function=function)
        return tool

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name] = value
        if name in ("name", "description", "parameters", "strict"):
            self.memo = {}  # what was derived no longer holds, and may be shared

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        state = (self.name, self.description, self.parameters, self.strict, self.function)
        marks = {name: getattr(self, name) for name in ("concurrent", "needs_approval", "timeout")}
        return _unpickle, state, marks


def own_name(name: str, tools: Iterable[Tool]) -> str:
    """The name that the caller gave to the tool which the model knows as `name`."""
    return next((tool.name for tool in tools if sent_name(tool.name) == name), name)


def _unpickle(
    name: str,
    description: str,
    parameters: dict[str, Any],
    strict: bool,
    function: Callable[..., Any] | None,
) -> Tool:
    if function is None:
        return Tool(name, description, parameters, strict=strict)
    hide = inspect.signature(function).parameters.keys() - parameters["properties"].keys()
    return Tool.from_function(
        function, name=name, description=description, strict=strict, hide=hide
    )


def _namespace(function: Callable[..., Any]) -> dict[str, Any]:
    return getattr(inspect.unwrap(function), "__globals__", None) or dict(
        getattr(inspect.getmodule(function), "__dict__", {})
    )


def _arguments_model(
    function: Callable[..., Any], namespace: dict[str, Any], name: str, hide: set[str]
) -> type[pydantic.BaseModel]:
    fields: dict[str, Any] = {}
    for key, parameter in inspect.signature(function).parameters.items():
        if key in hide:
            continue
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"its parameter {key!r} cannot be passed by name")
        kind: Any = Any if parameter.annotation is parameter.empty else parameter.annotation
        if isinstance(kind, str):  # one by one: a hidden type may exist only for type checkers
            kind = eval(kind, namespace)
        default = ... if parameter.default is parameter.empty else parameter.default
        # Aliased, because parameters such as `schema` or `_id` cannot name a pydantic field.
        fields[f"field_{key}"] = (typing.Annotated[kind, pydantic.Field(alias=key)], default)
    return pydantic.create_model(name, __config__={"extra": "forbid"}, **fields)
