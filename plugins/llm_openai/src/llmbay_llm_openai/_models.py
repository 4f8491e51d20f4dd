"""What OpenAI's main models can do, as of January 2027."""

from typing import Any

from llmbay import ModelFacts

_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_COMMON: dict[str, Any] = {
    "context_window": 1_050_000,
    "max_input": 922_000,
    "max_output": 128_000,
    "reserves_max_tokens": True,
    "tools": True,
    "images": True,
    "documents": True,
    "json_schema": True,
    "efforts": ("none", *_EFFORTS),
    "default_effort": "medium",
    "refuses_while_reasoning": ("temperature", "top_p", "frequency_penalty", "presence_penalty"),
}
_ALWAYS_REASONS = {"efforts": _EFFORTS}
_GPT_5_5 = {"efforts": ("none", *_EFFORTS[:-1])}
_GPT_5_4 = _GPT_5_5 | {"default_effort": "none"}
_DIFFERENCES: dict[str, dict[str, Any]] = {
    "gpt-6.3-astra": _ALWAYS_REASONS | {"refuses": ("stop",)},
    "gpt-6.2-astra": _ALWAYS_REASONS,
    "gpt-6.2-sol": _ALWAYS_REASONS,
    "gpt-6.1-sol": _ALWAYS_REASONS,
    "gpt-6.1-terra": {},
    "gpt-6-astra": _ALWAYS_REASONS,
    "gpt-6-sol": {},
    "gpt-6-luna": {"refuses": ("stop",)},
    "gpt-5.6-sol": {},
    "gpt-5.6-terra": {},
    "gpt-5.6-luna": {},
    "gpt-5.5": _GPT_5_5,
    "gpt-5.4": _GPT_5_4,
    "gpt-5.4-mini": _GPT_5_4 | {"context_window": 400_000, "max_input": 272_000},
}
SUGGESTED = "gpt-6.1-terra"
ON_RESPONSES = {
    name: ModelFacts.model_construct(**_COMMON | facts) for name, facts in _DIFFERENCES.items()
}


def _on_chat(name: str, facts: ModelFacts) -> ModelFacts:
    changes: dict[str, Any] = {"efforts": tuple(e for e in facts.efforts or () if e != "max")}
    changes["refuses"] = (*facts.refuses, "top_k")
    if name != "gpt-5.5":
        changes["refuses_while_reasoning"] = (*facts.refuses_while_reasoning, "tools")
    return facts.model_copy(update=changes)


ON_CHAT = {name: _on_chat(name, facts) for name, facts in ON_RESPONSES.items()}
