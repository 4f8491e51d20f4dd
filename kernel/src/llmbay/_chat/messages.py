"""A message, and the JSON form in which messages are saved."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any, Literal, Self

import msgspec
from msgspec.structs import force_setattr

from .._core.errors import LLMError
from .._tools.calls import ProviderState, ToolCall
from .blocks import (
    CONTENT,
    Block,
    Document,
    Image,
    Opaque,
    Reasoning,
    Text,
    ToolResult,
    as_blocks,
)

Role = Literal["system", "user", "assistant", "tool"]
_FORMAT = 1
_BLOCKS_BY_ROLE: dict[str, tuple[type, ...]] = {
    "system": (Text, Opaque),
    "user": CONTENT,
    "assistant": (Text, Reasoning, Opaque, ToolCall),
    "tool": (ToolResult,),
}


class Message(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """One turn of a history. It is immutable, and survives JSON whole."""

    role: Role
    blocks: tuple[Block, ...]
    model: str | None = None
    """The `route/model-id` that wrote it, and so the only one that gets its provider state."""
    interrupted: bool = False
    """The model had not finished."""
    name: str | None = None
    """Who is speaking, where several share a role."""
    native: bool = False
    """It came as a protocol's own dict, so any model on that protocol gets its provider state."""
    extra: ProviderState | None = None
    """The caller's further fields, such as `prefix`, as one protocol spells them."""

    def __post_init__(self) -> None:
        if self.role not in _BLOCKS_BY_ROLE:
            raise LLMError(
                f"{self.role!r} is not a role. Use one of: {', '.join(_BLOCKS_BY_ROLE)}.",
                code="invalid_request",
            )
        blocks = as_blocks(self.blocks, _BLOCKS_BY_ROLE[self.role], f"The role {self.role}")
        force_setattr(self, "blocks", blocks)

    @classmethod
    def system(cls, text: str) -> Self:
        """A system prompt."""
        return cls("system", (Text(text),))

    @classmethod
    def user(cls, *parts: str | Text | Image | Document) -> Self:
        """A prompt, of any mix of text, images and documents."""
        return cls("user", parts)  # type: ignore[arg-type]  # strings become Text

    @classmethod
    def assistant(cls, *parts: str | Text | Reasoning | ToolCall) -> Self:
        """An answer, such as a written example."""
        return cls("assistant", parts)  # type: ignore[arg-type]

    @classmethod
    def tool_result(
        cls, call: ToolCall | str, *parts: str | Text | Image | Document, is_error: bool = False
    ) -> Self:
        """The result of a call, or of the call with this id."""
        call_id = call if isinstance(call, str) else call.id
        return cls("tool", (ToolResult(call_id, parts, is_error),))  # type: ignore[arg-type]

    @property
    def text(self) -> str:
        """Its texts and tool results, joined."""
        return "".join([b.text for b in self.blocks if isinstance(b, (Text, ToolResult))])

    @property
    def reasoning(self) -> str:
        """Its reasoning, joined."""
        return "".join([block.text for block in self.blocks if isinstance(block, Reasoning)])

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [block for block in self.blocks if isinstance(block, ToolCall)]

    def is_from(self, model: str) -> bool:
        """Whether its provider state is to go to this `route/model-id`."""
        return self.native or self.model == model

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return msgspec.structs.replace(self, **changes)

    @cached_property
    def memo(self) -> dict[Hashable, Any]:
        """Where plugins keep what they derive from this message: its encoding, its tokens."""
        return {}

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        return _decode(text, cls)


class _Saved(msgspec.Struct):
    format: int
    messages: msgspec.Raw


def dump_messages(messages: Iterable[Message]) -> str:
    """A history as JSON, provider state included."""
    return msgspec.json.encode({"format": _FORMAT, "messages": list(messages)}).decode()


def load_messages(text: str | bytes) -> list[Message]:
    """Read what `dump_messages` wrote."""
    saved = _decode(text, _Saved)
    if saved.format > _FORMAT:
        raise LLMError(
            f"These messages were saved in format {saved.format}, and this llmbay reads "
            f"up to {_FORMAT}. Upgrade llmbay.",
            code="invalid_request",
        )
    return _decode(bytes(saved.messages), list[Message])


def _decode[T](text: str | bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise LLMError(
            f"This is not JSON that llmbay saved: {error}. For OpenAI-style messages, "
            "parse the JSON and call to_messages.",
            code="invalid_request",
        ) from None
