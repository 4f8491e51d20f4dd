"""The three protocols that clients speak: which of their fields stand for which parameter."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_Read = Callable[[Any], Any]
"""Gives a parameter's value, or None for a value that only the protocol itself has a use for."""


class Protocol(NamedTuple):
    name: str
    history_field: str
    system_field: str | None
    parameters: Mapping[str, tuple[str, _Read]]
    """For each field that is one parameter and no more, that parameter and how to read it."""
    within: Callable[[Mapping[str, Any]], dict[str, Any]]
    """The parameters that lie within other fields."""
    headers: tuple[bytes, ...]
    """Those that are sent on."""


def _number(
    least: float, most: float = float("inf"), kinds: tuple[type, ...] = (int, float)
) -> _Read:
    return lambda value: value if type(value) in kinds and least <= value <= most else None


def _of_type(kind: type) -> _Read:
    return lambda value: value if type(value) is kind else None


def _stop(value: Any) -> tuple[str, ...] | None:
    texts = value if isinstance(value, list) else [value]
    return tuple(texts) if texts and all(isinstance(text, str) for text in texts) else None


def _effort(value: Any) -> Any:
    return value if value in _EFFORTS else None


def _openai_choice(value: Any) -> str | None:
    match value:
        case "auto" | "none" | "required":
            return str(value)
        case {"type": "function", "function": {"name": str(name)}}:
            return name
        case {"type": "function", "name": str(name)}:
            return name
    return None


def _anthropic_choice(value: Any) -> str | None:
    match value:
        case {"type": "tool", "name": str(name)}:
            return name
        case {"type": "auto" | "none" | "any" as kind}:
            return "required" if kind == "any" else kind
    return None


def inner(fields: Any, *path: str) -> Any:
    for name in path:
        fields = fields.get(name) if isinstance(fields, Mapping) else None
    return fields


def _within_anthropic(fields: Mapping[str, Any]) -> dict[str, Any]:
    effort = None
    match fields.get("thinking"):
        case {"type": "disabled"}:
            effort = "none"
        case {"type": "enabled", "budget_tokens": int(budget)}:
            effort = "low" if budget < 4096 else "medium" if budget < 16_384 else "high"
    one_at_a_time = inner(fields, "tool_choice", "disable_parallel_tool_use")
    return {
        "reasoning_effort": effort or _effort(inner(fields, "output_config", "effort")),
        "parallel_tool_calls": False if one_at_a_time else None,
        "user": _of_type(str)(inner(fields, "metadata", "user_id")),
    }


_CAP = ("max_tokens", _number(1, kinds=(int,)))
_ANY_NUMBER = _number(float("-inf"))
_EVERYWHERE = {
    "temperature": ("temperature", _number(0)),
    "top_p": ("top_p", _number(0, 1)),
    "top_k": ("top_k", _number(-1, kinds=(int,))),
}
_OPENAI = _EVERYWHERE | {
    "frequency_penalty": ("frequency_penalty", _ANY_NUMBER),
    "presence_penalty": ("presence_penalty", _ANY_NUMBER),
    "user": ("user", _of_type(str)),
    "tool_choice": ("tool_choice", _openai_choice),
    "parallel_tool_calls": ("parallel_tool_calls", _of_type(bool)),
}

CHAT = Protocol(
    "chat",
    "messages",
    None,
    _OPENAI
    | {
        "max_tokens": _CAP,
        "max_completion_tokens": _CAP,
        "stop": ("stop", _stop),
        "seed": ("seed", _of_type(int)),
        "reasoning_effort": ("reasoning_effort", _effort),
    },
    lambda fields: {},
    (b"openai-beta", b"anthropic-beta", b"x-anthropic-beta"),
)
RESPONSES = Protocol(
    "responses",
    "input",
    "instructions",
    _OPENAI | {"max_output_tokens": _CAP},
    lambda fields: {"reasoning_effort": _effort(inner(fields, "reasoning", "effort"))},
    (b"openai-beta",),
)
MESSAGES = Protocol(
    "anthropic",
    "messages",
    "system",
    _EVERYWHERE
    | {
        "max_tokens": _CAP,
        "stop_sequences": ("stop", _stop),
        "tool_choice": ("tool_choice", _anthropic_choice),
    },
    _within_anthropic,
    (b"anthropic-beta", b"anthropic-version"),
)
