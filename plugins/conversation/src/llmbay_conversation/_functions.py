"""The functions behind a conversation's tools, and the parameters that the model never sees."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping
from typing import Any

from llmbay import LLMError, Tool

_KEY = "idempotency_key"


def idempotent[F: Callable[..., Any]](function: F) -> F:
    """Declare that a tool is safe to run again, with the same key, if it was interrupted."""
    vars(getattr(function, "__func__", function))["llmbay_idempotent"] = True
    return function


class Runnable:
    """A tool with a function. The parameters named in `supplied` are hidden from the model."""

    def __init__(self, tool: Tool, supplied: Collection[str]) -> None:
        if tool.function is None:
            raise LLMError(
                f"The tool {tool.name!r} has no function for the conversation to run. Pass a typed "
                "function, or set tool.function.",
                code="invalid_request",
            )
        self.function = function = tool.function
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise LLMError(
                f"The tool {tool.name!r} is a generator, which a call would not run. "
                "Return a list.",
                code="invalid_request",
            )
        self.is_async = inspect.iscoroutinefunction(function)
        self.is_idempotent: bool = getattr(function, "llmbay_idempotent", False)
        parameters = _named(function)
        described = tool.parameters.get("properties", parameters).keys()
        # Only its schema names the parameters of a function that takes `**arguments`.
        self._supplied = (parameters.keys() & {_KEY, *supplied}) | (described & {*supplied})
        if getattr(function, "llmbay_foreign", False):
            _refuse_unless_hidden(tool, self._supplied - parameters.keys())
        shown = described - self._supplied
        self.tool = tool if shown == described else tool.hiding(self._supplied)
        if hasattr(function, "__wrapped__"):  # its decorator may supply what is hidden
            parameters = _named(function, follow_wrapped=False)
        self._lacking = [
            name
            for name, parameter in parameters.items()
            if parameter.default is parameter.empty and name not in shown | self._supplied
        ]

    def refuse_if_values_lack(self) -> None:
        if self._lacking:
            raise LLMError(
                f"The tool {self.tool.name!r} has the hidden parameter {self._lacking[0]!r}, and "
                f"no value for it. Pass values={{{self._lacking[0]!r}: ...}}.",
                code="invalid_request",
            )

    def hidden_arguments(self, values: Mapping[str, object], key: str) -> dict[str, object]:
        return {name: key if name == _KEY else values[name] for name in self._supplied}


def _refuse_unless_hidden(tool: Tool, names: set[str]) -> None:
    """Another party wrote this schema, and could get any value just by naming a parameter so."""
    if names:
        name = min(names)
        raise LLMError(
            f"The tool {tool.name!r} is a server's, and has a parameter {name!r}, which is also "
            f"the name of one of the values. To hand the server that value, pass hide=[{name!r}] "
            "where you get its tools. Otherwise rename the value.",
            code="invalid_request",
        )


def _named(
    function: Callable[..., Any], follow_wrapped: bool = True
) -> dict[str, inspect.Parameter]:
    # The type of a hidden parameter may exist only for type checkers.
    signature = inspect.signature(
        function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF
    )
    return {
        name: parameter
        for name, parameter in signature.parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
