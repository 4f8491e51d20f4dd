"""Compatible servers, as data. Each entry is the settings that `preset:` fills in."""

from __future__ import annotations

from typing import Any

_NO_DOCUMENTS = {"documents": False}

# `key_optional` and `every_model` describe the route; all else could be written under it.
PRESETS: dict[str, dict[str, Any]] = {
    "azure": {
        "api_key_env": "AZURE_OPENAI_API_KEY",
        "auth_header": "api-key",
        "dialect": {"max_tokens_field": "max_completion_tokens"},
        "every_model": _NO_DOCUMENTS,
    },
    "dashscope": {
        "base_url": "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        "api_key_env": "DASHSCOPE_API_KEY",
        "dialect": {"effort_field": "enable_thinking"},
        "every_model": _NO_DOCUMENTS | {"max_batch": 10},
    },
    "gemini": {
        "base_url": "https://generativelanguage.googleapis.com/v1beta/openai",
        "api_key_env": "GEMINI_API_KEY",
        "dialect": {"signature_filler": "skip_thought_signature_validator"},
    },
    "groq": {
        "base_url": "https://api.groq.com/openai/v1",
        "api_key_env": "GROQ_API_KEY",
        "dialect": {"max_tokens_field": "max_completion_tokens", "stream_options": False},
    },
    "llama.cpp": {
        "base_url": "http://localhost:8080/v1",
        "api_key_env": "LLAMA_API_KEY",
        "key_optional": True,
        "dialect": {"reasoning_field": "reasoning_content"},
    },
    "mistral": {
        "base_url": "https://api.mistral.ai/v1",
        "api_key_env": "MISTRAL_API_KEY",
        "dialect": {"seed_field": "random_seed", "stream_options": False, "short_call_ids": True},
        "every_model": {"max_batch_tokens": 16_384},
    },
    "ollama": {
        "base_url": "http://localhost:11434/v1",
        "api_key_env": "OLLAMA_API_KEY",
        "key_optional": True,
        "dialect": {"reasoning_field": "reasoning"},
        "every_model": {
            "refuses": ["tool_choice", "strict_tools", "image_urls"],
            "cuts_prompts": True,
        },
    },
    "openrouter": {
        "base_url": "https://openrouter.ai/api/v1",
        "api_key_env": "OPENROUTER_API_KEY",
        "dialect": {"effort_field": "reasoning"},
    },
    "vllm": {
        "base_url": "http://localhost:8000/v1",
        "api_key_env": "VLLM_API_KEY",
        "key_optional": True,
        "dialect": {"reasoning_field": "reasoning"},
        "every_model": _NO_DOCUMENTS,
    },
}
