"""What the page shows. None of it holds a key."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import Any

from llmbay import AsyncKernel, PluginError, Route
from llmbay_cli import endpoint_key_states
from llmbay_database import DatabaseError
from llmbay_llm_cache import Fresh
from llmbay_llm_pools import WatchHealth
from llmbay_llm_usage import Total, totals

from .._refusal import Refusal
from ._edits import Edits
from ._forms import Prompt

_DAYS_OF_COST = 30
_LATELY = timedelta(minutes=15)
_PROMPT_TIMEOUT = 60  # seconds
_LISTING_TIMEOUT = 10  # seconds
_NO_VERDICT = ("abandoned", "route_moved")


async def overview(kernel: AsyncKernel) -> dict[str, Any]:
    # Another worker may have taken the last edit, and the page must not show what came before it.
    await kernel.reload()
    host, attempts = kernel.host, await _recent_attempts(kernel)
    while True:
        generation = host.generation
        keys, status = await endpoint_key_states(host), await kernel.status()
        if host.generation is generation:
            break
    routes = []
    for name, described in status.routes.items():
        route, owner = generation.routes[name], generation.owner(name)
        endpoints = [
            {
                "base_url": endpoint.base_url,
                "key": key.state,
                "key_fault": key.fault,
                "trouble": seen.trouble,
                "outcomes": _outcomes(endpoint, attempts),
            }
            for endpoint, seen, key in zip(
                route.endpoints, described.endpoints, keys[name], strict=True
            )
        ]
        routes.append(
            {
                "name": name,
                "provider": owner.section or owner.plugin,
                "has_settings": owner.has_settings,
                "is_pool": bool(route.settings.endpoints),
                "signs_in": bool(route.settings.auth),
                "endpoints": endpoints,
            }
        )
    failed = [f"The plugin {name} failed: {why}" for name, why in status.failed_plugins.items()]
    return {
        "model": status.model,
        "routes": routes,
        "refused": [*status.refused.values()],
        "warnings": [*failed, *status.warnings],
        "read_only": await asyncio.to_thread(Edits(kernel).why_read_only),
    }


async def costs(kernel: AsyncKernel) -> dict[str, Any]:
    today = datetime.now(UTC).date()
    days = [today - timedelta(days=ago) for ago in reversed(range(_DAYS_OF_COST))]
    try:
        found = await asyncio.to_thread(
            totals, kernel, by=("day", "route", "tenant"), since=days[0]
        )
    except (DatabaseError, PluginError) as error:
        raise Refusal(503, str(error)) from None
    rows = [
        {
            "day": total.group["day"],
            "route": total.group["route"],
            "client": total.group["tenant"],
            "attempts": total.attempts,
            "cost": total.cost + total.estimated_cost,
            "estimated_cost": total.estimated_cost,
            "unpriced": total.unpriced_attempts,
        }
        for total in found
    ]
    return {"days": days, "rows": rows}


async def models_of(kernel: AsyncKernel, route: str) -> list[str]:
    try:
        async with asyncio.timeout(_LISTING_TIMEOUT):
            return [info.model for info in await kernel.models(route)]
    except TimeoutError:
        raise Refusal(504, f"Route {route} did not list its models in time.") from None


async def answer(kernel: AsyncKernel, form: Prompt) -> dict[str, Any]:
    """Whoever tries a route wants to see how it does now, so no cache answers."""
    await kernel.reload()
    loop = asyncio.get_running_loop()
    began = loop.time()
    reply = await kernel.complete(
        form.prompt,
        model=form.model,
        timeout=_PROMPT_TIMEOUT,
        context=[Fresh(), WatchHealth()],
    )
    return {
        "text": reply.text,
        "model": reply.model,
        "whole": reply.whole,
        "finish_reason": reply.finish_reason,
        "failed_attempts": len(reply.failed_attempts),
        "usage": reply.usage,
        "seconds": loop.time() - began,
    }


async def _recent_attempts(kernel: AsyncKernel) -> list[Total]:
    """The ledger has every worker's attempts, while each worker knows only its own troubles."""
    by, since = ("route", "endpoint", "outcome"), datetime.now(UTC) - _LATELY
    try:
        return await asyncio.to_thread(totals, kernel, by=by, since=since)
    except DatabaseError, PluginError:  # The chart says why, and the routes can still be changed.
        return []


def _outcomes(endpoint: Route, attempts: list[Total]) -> dict[str | None, int]:
    return {
        total.group["outcome"]: total.attempts
        for total in attempts
        if (total.group["route"], total.group["endpoint"]) == (endpoint.name, endpoint.origin)
        and total.group["outcome"] not in _NO_VERDICT
    }
