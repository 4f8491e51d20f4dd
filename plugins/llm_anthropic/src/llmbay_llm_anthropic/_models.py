"""What Anthropic's main models can do, as of January 2027."""

from typing import Any, Literal

from llmbay import ModelFacts

Thinking = Literal["adaptive", "budget", "between_tools"]
"""How thinking is asked for. `between_tools` is adaptive, with its own word for off."""

_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_SAMPLING = ("temperature", "top_p", "top_k")
_NEWER_REFUSALS = (*_SAMPLING, "prefill")
# The protocol demands an output limit, so a model that nobody knows gets one that all take.
_SAFE_MAX_TOKENS = 8192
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
    "refuses_while_reasoning": _SAMPLING,
}
_CLAUDE_4_5 = _OFF_BY_DEFAULT | {
    "context_window": 200_000,
    "max_output": 64_000,
    "thinking": "budget",
    "refuses": (),
    "refuses_while_reasoning": (*_SAMPLING, "forced_tool_choice", "prefill"),
}
# These two facts are part of a cache's key, and recordings exist from before the table had the
# models that are marked so.
_AS_IF_UNKNOWN: dict[str, Any] = {"max_tokens": _SAFE_MAX_TOKENS, "json_schema": None}
# A beta header widens the window of some, so only the server knows it.
_CLAUDE_4 = _CLAUDE_4_5 | _AS_IF_UNKNOWN | {"context_window": None}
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
    "claude-haiku-4-5": _CLAUDE_4_5,
    "claude-mythos-5-2": _ALWAYS_THINKS | _AS_IF_UNKNOWN,
    "claude-mythos-5-1": _ALWAYS_THINKS | _AS_IF_UNKNOWN,
    "claude-mythos-5": {"efforts": _EFFORTS} | _AS_IF_UNKNOWN,
    "claude-fable-5": {"efforts": _EFFORTS} | _AS_IF_UNKNOWN,
    "claude-opus-4-5": _CLAUDE_4_5 | _AS_IF_UNKNOWN,
    # Anthropic has retired these, but clouds and gateways go on serving them.
    "claude-sonnet-4-5": _CLAUDE_4,
    "claude-sonnet-4": _CLAUDE_4,
    "claude-3-7-sonnet": _CLAUDE_4,
    "claude-opus-4-1": _CLAUDE_4 | {"max_output": 32_000},
    "claude-opus-4": _CLAUDE_4 | {"max_output": 32_000},
}
SUGGESTED = "claude-sonnet-5-6"
MODELS = {
    name: ModelFacts.model_construct({*_COMMON, *facts}, **_COMMON | facts)
    for name, facts in _DIFFERENCES.items()
}
EVERY_MODEL = ModelFacts.model_construct(
    max_tokens=_SAFE_MAX_TOKENS,
    refuses=(
        "seed",
        "logprobs",
        "frequency_penalty",
        "presence_penalty",
        "speaker_names",
        "image_detail",
    ),
)
