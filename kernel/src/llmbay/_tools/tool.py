"""Tools that a model may call, and the check of each call. The kernel never runs one."""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any

import msgspec
import pydantic

from .._core.errors import LLMError
from .calls import Problem, ToolCall, valid_unicode
from .json_text import encode_json, parse_json
from .problems import Mismatch
from .schema import Schema
from .signatures import arguments_model, docstring, parameters_of, with_docstring_texts
from .typed import Typed


class ToolError(Exception):
    """Raised by a tool whose message is meant for the model to read."""


class Tool:
    """A name, a description and a JSON Schema. With `strict`, the provider enforces it too."""

    function: Callable[..., Any] | None = None
    # These are for whoever runs the function, such as a conversation.
    concurrent: bool = False
    """Its calls may overlap with neighbouring calls that are marked too."""
    needs_approval: bool = False
    """A conversation runs it only after a yes."""
    timeout: float | None = None
    """The seconds that a conversation waits for it."""
    extras: Mapping[str, Mapping[str, Any]] = MappingProxyType({})
    """A dict's further keys, such as `cache_control`, under the name of the form that it had:
    `chat`, `responses`, `messages` or `mcp`."""
    _typed: Typed | None = None
    _docstring_adds: tuple[str, dict[str, Any], dict[str, Any]] | None = None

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
        if not isinstance(name, str) or not name.isprintable() or name.strip() in ("", "<lambda>"):
            raise LLMError(
                f"{name!r} cannot name a tool. Give it a name such as 'get_weather'.",
                code="invalid_request",
            )
        self.name, self.description, self.strict = name, valid_unicode(description), strict
        self._schema = Schema(parameters or {"type": "object", "properties": {}}, f"tool {name!r}")
        self.parameters = self._schema.root
        if "object" not in self.parameters.get("type", "object"):
            raise LLMError(
                f"The schema of tool {name!r} is invalid: arguments are always an object. "
                "Put this schema under `properties`.",
                code="invalid_request",
            )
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
            typed = Typed(arguments_model(function, described, name, hidden))
            parameters = typed.adapter.json_schema()
        except (
            pydantic.PydanticUserError,
            ImportError,
            NameError,
            SyntaxError,
            TypeError,
        ) as error:
            raise LLMError(
                f"The function {name!r} cannot be a tool: {str(error).splitlines()[0]}. Give it "
                "named parameters of types that JSON can carry, or pass Tool(name=, parameters=).",
                code="invalid_request",
            ) from None
        for schema in (parameters, *parameters["properties"].values()):
            schema.pop("title", None)  # it repeats the name, at a price in tokens
        text = docstring(described)
        tool = cls(name, description or text, with_docstring_texts(parameters, text), strict=strict)
        tool._docstring_adds = text, tool.parameters, parameters
        tool._schema.of_type = True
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
        # `arguments` has neither a number's own digits nor the function's own defaults.
        if call.checked or self._typed.has_decimals:
            arguments = self._accepted(self._written(call))
        value = self._typed.validate(arguments)
        return {str(f.alias): getattr(value, key) for key, f in type(value).model_fields.items()}

    def check(self, call: ToolCall) -> ToolCall:
        """The call with its defaults filled in, or with `error` set."""
        try:
            written = self._written(call)
            given = self._accepted(written)
            if self._typed:
                self._typed.validate(given)
            arguments = self._schema.with_defaults(given)
        except Mismatch as mismatch:
            return msgspec.structs.replace(call, error=mismatch.problem)
        checked = None if arguments == written else encode_json(arguments).decode()
        return msgspec.structs.replace(call, checked=checked)

    @property
    def _keeps_digits(self) -> bool:
        return self._typed is not None and self._typed.has_decimals

    def _written(self, call: ToolCall) -> Any:
        return parse_json(call.raw, self._keeps_digits)

    def _accepted(self, written: Any) -> Any:
        if isinstance(written, str):  # the whole object may have been sent as its JSON text
            with contextlib.suppress(Mismatch):
                written = parse_json(written, self._keeps_digits)
        if not isinstance(written, dict):
            raise Mismatch.of("wrong_type", "The arguments must be a JSON object.")
        return self._schema.accepted(
            written, null_means_absent=self.strict, keep_digits=self._keeps_digits
        )

    @property
    def identity(self) -> tuple[Any, ...]:
        """All that the model is told of the tool, as JSON that a cache can key on."""
        description, parameters, bare = self._docstring_adds or (None, None, None)
        # What the schema repeats from the description need not count twice.
        is_as_made = description == self.description and parameters is self.parameters
        told = self.name, self.description, bare if is_as_made else self.parameters, self.strict
        return (*told, self.extras) if self.extras else told

    def copy_for(self, function: Callable[..., Any] | None) -> Tool:
        """A tool of the caller's own, which shares all that was derived from this one."""
        tool = object.__new__(type(self))
        vars(tool).update(vars(self), function=function)
        return tool

    def hiding(self, names: Iterable[str]) -> Tool:
        """A copy whose schema lacks these parameters, which the caller is then to supply."""
        hidden, parameters = set(names), dict(self.parameters)
        shown = {k: v for k, v in parameters.get("properties", {}).items() if k not in hidden}
        if self._typed and self.function:
            hide = parameters_of(self.function).keys() - shown.keys()
            tool = Tool.from_function(
                self.function,
                name=self.name,
                description=self.description,
                strict=self.strict,
                hide=hide,
            )
        else:
            parameters["properties"] = shown
            if "required" in parameters:
                parameters["required"] = [k for k in parameters["required"] if k not in hidden]
            tool = Tool(self.name, self.description, parameters, strict=self.strict)
        tool.function, tool.extras = self.function, self.extras
        tool._mark(self.concurrent, self.needs_approval, self.timeout)
        return tool

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name] = value
        if name in ("name", "description", "parameters", "strict", "extras"):
            self.memo = {}  # what was derived no longer holds, and may be shared

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        described = self.function if self._typed else None  # A written schema stays as it is.
        state = (self.name, self.description, self.parameters, self.strict, described)
        kept = ("function", "concurrent", "needs_approval", "timeout")
        marks = {name: getattr(self, name) for name in kept}
        return _unpickle, state, marks | {"extras": dict(self.extras)}


class VendorTool(Tool):
    """A tool that its vendor defines, such as a web search. It is sent as it was given.

    The server runs most of these. For one that the program runs, such as Claude's `memory`, only
    the vendor has the schema, so a call is checked for no more than being a JSON object.
    """

    def __init__(self, definition: dict[str, Any]) -> None:
        inner = definition.get(definition["type"]) or definition.get("function")
        fields = inner | definition if isinstance(inner, dict) else definition
        labels = (fields.get(key) for key in ("name", "server_label", "mcp_server_name"))
        super().__init__(next(filter(None, labels), definition["type"]))
        self.definition, self._is_called = definition, "name" in fields

    def check(self, call: ToolCall) -> ToolCall:
        if self._is_called:
            return super().check(call)
        problem = Problem("unknown_tool", f"The server runs {self.name!r}; it is no function.")
        return msgspec.structs.replace(call, error=problem)

    @property
    def identity(self) -> tuple[Any, ...]:
        return (self.definition,)

    def __reduce__(self) -> tuple[Any, ...]:
        return VendorTool, (self.definition,), super().__reduce__()[2]


def _unpickle(
    name: str,
    description: str,
    parameters: dict[str, Any],
    strict: bool,
    function: Callable[..., Any] | None,
) -> Tool:
    if function is None:
        return Tool(name, description, parameters, strict=strict)
    hide = parameters_of(function).keys() - parameters["properties"].keys()
    return Tool.from_function(
        function, name=name, description=description, strict=strict, hide=hide
    )
