"""Compatible servers, as data. Each entry is the settings that `preset:` fills in."""

from typing import Any

_NO_DOCUMENTS: dict[str, Any] = {"documents": False}
_NO_TOP_K: dict[str, Any] = {"refuses": ["top_k"]}
_STRICT: dict[str, Any] = {"extensions": []}  # The server refuses fields that it does not know.
_SCHEMA_OR_TOOLS: dict[str, Any] = {"schema_with_tools": False}
_BEDROCK: dict[str, Any] = {
    "api_key_env": "AWS_BEARER_TOKEN_BEDROCK",
    "dialect": {"max_tokens_field": "max_completion_tokens"},
    "every_model": _NO_TOP_K | {"reserves_max_tokens": True},
}
ON_BEDROCK = ("bedrock", "bedrock-mantle")

# `key_optional` and `every_model` describe the route; all else could be written under it.
PRESETS: dict[str, dict[str, Any]] = {
    "azure": {
        "api_key_env": "AZURE_OPENAI_API_KEY",
        "auth_header": "api-key",
        "dialect": {
            "max_tokens_field": "max_completion_tokens",
            "extensions": ["prompt_cache_breakpoint"],
        },
        "every_model": _NO_DOCUMENTS | _NO_TOP_K | {"reserves_max_tokens": True},
    },
    # The route's region decides the URL of these two.
    "bedrock": _BEDROCK,
    "bedrock-mantle": _BEDROCK,
    "dashscope": {
        "base_url": "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        "api_key_env": "DASHSCOPE_API_KEY",
        "dialect": {"effort_field": "enable_thinking"},
        "every_model": _NO_DOCUMENTS | {"max_batch": 10},
    },
    "gemini": {
        "base_url": "https://generativelanguage.googleapis.com/v1beta/openai",
        "api_key_env": "GEMINI_API_KEY",
        "dialect": _STRICT | {"signature_filler": "skip_thought_signature_validator"},
        "every_model": _NO_DOCUMENTS | _NO_TOP_K,
    },
    "groq": {
        "base_url": "https://api.groq.com/openai/v1",
        "api_key_env": "GROQ_API_KEY",
        "dialect": _STRICT | {"max_tokens_field": "max_completion_tokens", "stream_options": False},
        "every_model": _NO_DOCUMENTS | _NO_TOP_K | _SCHEMA_OR_TOOLS,
    },
    "llama.cpp": {
        "base_url": "http://localhost:8080/v1",
        "api_key_env": "LLAMA_API_KEY",
        "key_optional": True,
        "dialect": {"reasoning_field": "reasoning_content"},
        "every_model": _NO_DOCUMENTS | _SCHEMA_OR_TOOLS,
    },
    "mistral": {
        "base_url": "https://api.mistral.ai/v1",
        "api_key_env": "MISTRAL_API_KEY",
        "dialect": {
            "seed_field": "random_seed",
            "stream_options": False,
            "short_call_ids": True,
            "document_part": "document_url",
            **_STRICT,
        },
        "every_model": {"refuses": ["top_k", "user"], "max_batch_tokens": 16_384},
    },
    "ollama": {
        "base_url": "http://localhost:11434/v1",
        "api_key_env": "OLLAMA_API_KEY",
        "key_optional": True,
        "dialect": {"reasoning_field": "reasoning"},
        "every_model": {
            "documents": False,
            "refuses": ["tool_choice", "strict_tools", "image_urls", "top_k"],
            "cuts_prompts": True,
            "schema_with_tools": False,
            "schema_refs": False,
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
        "every_model": _NO_DOCUMENTS | _SCHEMA_OR_TOOLS,
    },
}
