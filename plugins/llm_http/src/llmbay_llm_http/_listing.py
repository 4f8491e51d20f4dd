"""Ask an endpoint for its models."""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlencode

import msgspec

from llmbay import Endpoint, LLMError, ModelFacts

from ._sse import MAX_EVENT
lazy from ._exchange import Exchange

_MOST_PAGES = 1000
Page = tuple[dict[str, ModelFacts], str | None]
"""The models on a page, and where the next page begins if there is one."""


def _read_page(page: dict[str, Any]) -> Page:
    entries = page["data"] or ()  # Ollama has null for an empty list.
    found = {str(entry["id"]): _facts(entry) for entry in entries}
    return found, (page.get("last_id") or list(found)[-1]) if page.get("has_more") else None


async def list_models(
    endpoint: Endpoint,
    path: str,
    after: str,
    headers: Mapping[str, str],
    read: Callable[[Any], Page] = _read_page,
) -> dict[str, ModelFacts]:
    """GET every page of a model list. `after` is the parameter that says where a page begins."""
    models: dict[str, ModelFacts] = {}
    query = ""
    for _ in range(_MOST_PAGES):
        exchange = Exchange(endpoint)
        try:
            with exchange:
                await exchange.open(
                    path + query, {**headers, **endpoint.route.settings.extra_headers}, None
                )
                found, rest = read(msgspec.json.decode(await exchange.read(MAX_EVENT)))
        finally:
            await exchange.close(drain=False)
        if not rest:
            return models | found
        if found.keys() <= models.keys():
            break
        models |= found
        query = "?" + urlencode({after: rest})
    raise LLMError(f"The model list of {endpoint.route.origin} never ends.", code="bad_response")


def _facts(entry: dict[str, Any]) -> ModelFacts:
    entry = entry | (entry.get("meta") or {})
    windows = ("context_window", "context_length", "max_model_len", "max_input_tokens", "n_ctx")
    names = dict.fromkeys(windows, "context_window")
    names |= dict.fromkeys(("max_output_tokens", "max_tokens"), "max_output")
    sizes = {fact: size for name, fact in names.items() if type(size := entry.get(name)) is int}
    return ModelFacts.model_validate({fact: size for fact, size in sizes.items() if size > 0})
