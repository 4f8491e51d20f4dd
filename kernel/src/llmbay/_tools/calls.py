"""A model's call of a tool, and what it has in common with the other blocks of a message."""

from typing import Any, Literal, Self

import msgspec
from msgspec.structs import force_setattr

from .._core.errors import LLMError


def valid_unicode(text: str) -> str:
    """Join surrogate pairs and replace lone halves, which no server accepts, with U+FFFD."""
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


class ProviderState(msgspec.Struct, frozen=True):
    """JSON, such as a signature, that only the model that made it can use."""

    protocol: str
    data: str


class BaseBlock(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True, tag_field="type"):
    extra: ProviderState | None = None
    """The caller's further fields, such as `cache_control`, as one protocol spells them."""

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return msgspec.structs.replace(self, **changes)


ProblemKind = Literal[
    "not_json",
    "missing_field",
    "wrong_type",
    "out_of_range",
    "not_in_enum",
    "extra_field",
    "invalid_value",
    "unknown_tool",
    "incomplete",
]


class Problem(msgspec.Struct, frozen=True):
    """Why arguments or output were refused. `message` is written for the model to act on."""

    kind: ProblemKind
    message: str
    field: str = ""
    """The path of the field at fault."""

    def __str__(self) -> str:
        return self.message


class ToolCall(BaseBlock, frozen=True, tag="tool_call"):
    """A model's wish that a tool be run. Look at `error` before `arguments`."""

    id: str
    name: str
    raw: str = "{}"
    """The arguments as the model wrote them, which is how they go back to it."""
    error: Problem | None = None
    """Why it must not be run, if that is so."""
    checked: str | None = None
    """The arguments as JSON with defaults filled in, where that differs from `raw`."""
    state: ProviderState | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "raw", valid_unicode(self.raw))

    @property
    def arguments(self) -> dict[str, Any]:
        """A fresh copy of the checked arguments. Raises if the call must not be run."""
        if self.error is not None:
            raise LLMError(
                f"The call of {self.name!r} must not be run: {self.error} "
                "Check `call.error` first, and send it to the model as an error result.",
                code="invalid_output",
            )
        return msgspec.json.decode(self.checked or self.raw, type=dict[str, Any])
