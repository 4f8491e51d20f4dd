"""Read a server's counts, with what gateways add to them on any protocol."""

import math
from collections.abc import Callable
from typing import Any

from msgspec.structs import astuple, replace

from llmbay import Usage

from ._decoder import NOT_THE_PROTOCOL

_COUNTS = 6  # the first fields of Usage
_STANDARD_TIERS = ("", "default", "standard", "auto", "on_demand")
_COST_FIELDS = frozenset(("cost", "estimated_cost", "cost_in_usd_ticks"))
_TICKS_IN_A_DOLLAR = 1e10


def usage_from(counts: Any, read: Callable[[Any], Usage], tier: Any = None) -> Usage | None:
    """Counts that are missing or malformed are unknown. They do not spoil a whole answer.

    `tier` is the answer's `service_tier`, where the protocol has that outside the counts.
    """
    try:
        usage = read(counts)
        numbers = astuple(usage)[:_COUNTS]
        if set(map(type, numbers)) != {int} or min(numbers) < 0:
            return None
        fields = counts if isinstance(counts, dict) else {}
        cost, special = _cost(fields), None
    except NOT_THE_PROTOCOL:
        return None
    for named in (fields.get("speed"), tier, fields.get("service_tier")):
        if not special and isinstance(named, str) and named not in _STANDARD_TIERS:
            special = named
    match fields.get("server_tool_use"):
        case {"web_search_requests": int(searches)} if searches > 0:
            usage = replace(usage, web_searches=searches)
    return replace(usage, reported_cost=cost, service_tier=special)


def _cost(counts: dict[str, Any]) -> float | None:
    if _COST_FIELDS.isdisjoint(counts):
        return None
    match counts:
        case {"is_byok": True, "cost": fee, "cost_details": {"upstream_inference_cost": upstream}}:
            parts = [fee, upstream]  # with the user's own key, OpenRouter's `cost` is its fee alone
        case {"is_byok": True}:
            return None
        case {"cost": {"total_cost": dollars}} | {"cost": dollars} | {"estimated_cost": dollars}:
            parts = [dollars]
        case {"cost_in_usd_ticks": int(ticks)} if ticks < 2**63:
            parts = [ticks / _TICKS_IN_A_DOLLAR]
        case _:
            return None
    is_money = all(type(part) in (int, float) and 0 <= part < 2**63 for part in parts)
    return math.fsum(parts) if is_money else None


def chat_usage(counts: dict[str, Any]) -> Usage:
    """Gateways each have their own place for the cache's counts, and some omit them from input."""
    given, made = counts["prompt_tokens"], counts["completion_tokens"]
    inputs = counts.get("prompt_tokens_details") or {}
    outputs = counts.get("completion_tokens_details") or {}

    def first(*names: str) -> Any:
        for name in names:
            if found := inputs.get(name) or counts.get(name):
                return found
        return 0

    read = first("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
    written = first("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")
    by_lifetime = first("cache_creation", "cache_creation_token_details") or {}
    total = counts.get("total_tokens") or 0
    if read + written > given or total == given + read + written + made:
        given += read + written
    unlisted = max(0, total - given - made)  # Gemini's reasoning
    return Usage(
        given,
        made + unlisted,
        read,
        written,
        outputs.get("reasoning_tokens") or unlisted,
        by_lifetime.get("ephemeral_1h_input_tokens") or 0,
    )
