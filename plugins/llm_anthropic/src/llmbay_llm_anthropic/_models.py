"""What Anthropic's main models can do, as of January 2027."""

from __future__ import annotations

from typing import Any, Literal

from llmbay import ModelFacts

Thinking = Literal["adaptive", "budget", "between_tools"]
"""How thinking is asked for. `between_tools` is adaptive, with its own word for off."""

_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_NEWER_REFUSALS = ("temperature", "top_p", "prefill")
_COMMON: dict[str, Any] = {
    "context_window": 1_000_000,
    "max_output": 128_000,
    "tools": True,
    "images": True,
    "documents": True,
    "json_schema": True,
    "efforts": ("none", *_EFFORTS),
    "default_effort": "high",
    "refuses": _NEWER_REFUSALS,
}
_NO_FORCING: dict[str, Any] = {"refuses": (*_NEWER_REFUSALS, "forced_tool_choice")}
_ALWAYS_THINKS = _NO_FORCING | {"efforts": _EFFORTS}
_OFF_BY_DEFAULT: dict[str, Any] = {"default_effort": "none"}
_CLAUDE_4_6 = _OFF_BY_DEFAULT | {
    "efforts": ("none", "low", "medium", "high", "max"),
    "refuses": ("prefill",),
    "refuses_while_reasoning": ("temperature", "top_p"),
}
_DIFFERENCES: dict[str, dict[str, Any]] = {
    "claude-fable-5-2": _ALWAYS_THINKS,
    "claude-fable-5-1": _ALWAYS_THINKS,
    "claude-opus-5-6": _ALWAYS_THINKS,
    "claude-opus-5-5": _ALWAYS_THINKS,
    "claude-sonnet-5-6": _ALWAYS_THINKS,
    "claude-sonnet-5-5": _NO_FORCING | {"thinking": "between_tools"},
    "claude-haiku-5-5": {},
    "claude-opus-5": {},
    "claude-sonnet-5": {},
    "claude-opus-4-8": _OFF_BY_DEFAULT,
    "claude-opus-4-7": _OFF_BY_DEFAULT,
    "claude-opus-4-6": _CLAUDE_4_6,
    "claude-sonnet-4-6": _CLAUDE_4_6,
    "claude-haiku-4-5": _OFF_BY_DEFAULT
    | {
        "context_window": 200_000,
        "max_output": 64_000,
        "thinking": "budget",
        "refuses": (),
        "refuses_while_reasoning": ("temperature", "top_p", "forced_tool_choice", "prefill"),
    },
}
SUGGESTED = "claude-sonnet-5-6"
MODELS = {
    name: ModelFacts.model_construct({*_COMMON, *facts}, **_COMMON | facts)
    for name, facts in _DIFFERENCES.items()
}
# The protocol demands an output limit, so a model that nobody knows gets one that all take.
EVERY_MODEL = ModelFacts.model_construct(max_tokens=8192, refuses=("seed",))
