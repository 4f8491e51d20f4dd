"""What Google's main models can do, as of January 2027, and what its list of models says."""

from typing import Any

from llmbay import ModelFacts
from llmbay_llm_http import CloudModels

_CHAT: dict[str, Any] = {
    "context_window": 1_048_576,
    "tools": True,
    "images": True,
    "documents": True,
    "json_schema": True,
    "schema_with_tools": True,
}
_LEVELS = ("low", "medium", "high")
_GEMINI_4 = _CHAT | {"default_effort": "high"}
_GEMINI_3 = _GEMINI_4 | {"max_output": 65_536}
_FROM_LOW = _GEMINI_3 | {"efforts": _LEVELS}
_GEMINI_2_5 = _GEMINI_3 | {"schema_with_tools": False, "efforts": ("none", "minimal", *_LEVELS)}
_FACTS: dict[str, dict[str, Any]] = {
    "gemini-4-argon": _GEMINI_4,
    "gemini-4-carbon": _GEMINI_4,
    "gemini-4-hydrogen": _GEMINI_4,
    "gemini-4-neon": _GEMINI_4,
    "gemini-3.8-flash": _GEMINI_3,
    "gemini-3.7-flash": _FROM_LOW,
    "gemini-3.6-flash": _GEMINI_3,
    "gemini-3.5-flash": _GEMINI_3,
    "gemini-3.5-flash-lite": _GEMINI_3 | {"default_effort": "minimal"},
    "gemini-3.1-flash-lite": _GEMINI_3 | {"default_effort": "minimal"},
    "gemini-3.1-pro-preview": _FROM_LOW,
    "gemini-3-flash-preview": _GEMINI_3,
    "gemini-2.5-pro": _GEMINI_2_5 | {"efforts": ("minimal", *_LEVELS)},
    "gemini-2.5-flash": _GEMINI_2_5,
    "gemini-2.5-flash-lite": _GEMINI_2_5 | {"default_effort": "none"},
    "gemini-embedding-2": {"max_input": 8192},
    "gemini-embedding-2-preview": {"max_input": 8192},
    "gemini-embedding-001": {"max_input": 2048},
}
SUGGESTED = "gemini-3.8-flash"
MODELS = CloudModels(
    {name: ModelFacts.model_construct({*facts}, **facts) for name, facts in _FACTS.items()},
    takes_plain_ids=True,
)
EVERY_MODEL = ModelFacts.model_construct(
    refuses=("user", "speaker_names", "image_detail"),
    max_batch=100,
    # A request's long texts are counted one after another. Small requests spread that work over
    # those that are sent at once, and keep a retry from counting many texts again.
    max_batch_tokens=32_768,
)
# Some of Vertex's embedding models take only one text at a time.
EVERY_MODEL_ON_VERTEX = EVERY_MODEL.model_copy(update={"max_batch": 1, "max_batch_tokens": 20_000})
_LISTED_SIZES = {"inputTokenLimit": "max_input", "outputTokenLimit": "max_output"}


def read_page(page: dict[str, Any]) -> tuple[dict[str, ModelFacts], str | None]:
    """The models on one page of the list, and the token for the next."""
    entries = page["models"] if page else ()  # An empty list is left out.
    found = {entry["name"].removeprefix("models/"): _listed_facts(entry) for entry in entries}
    return found, page.get("nextPageToken")


def _listed_facts(entry: dict[str, Any]) -> ModelFacts:
    sizes = {fact: entry.get(name) for name, fact in _LISTED_SIZES.items()}
    return ModelFacts.model_validate({k: v for k, v in sizes.items() if type(v) is int and v > 0})
