"""What a call cost, by the server's own counts. Unknown is None, never 0."""

from __future__ import annotations

import contextlib

from llmbay import AsyncKernel, Generation, Kernel, LLMError, Reply, Spent, Usage

from ._settings import Price


def cost(kernel: Kernel | AsyncKernel, outcome: Reply | LLMError | Spent) -> float | None:
    """US dollars for every billed attempt, each at its model's `price:` or else its list price."""
    total, generation = 0.0, kernel.host.generation
    for attempt in _billed(outcome):
        if (price := _of_attempt(generation, attempt)) is None:
            return None
        total += price
    return total


def _billed(outcome: Reply | LLMError | Spent) -> tuple[Spent, ...]:
    if isinstance(outcome, Spent):
        return (outcome,)
    if isinstance(outcome, Reply) and not (outcome.spent or outcome.cached):
        # Middleware sees a reply before the kernel has added `spent`.
        return (Spent(outcome.model, outcome.usage, outcome.served_model),)
    return outcome.spent


def _of_attempt(generation: Generation, attempt: Spent) -> float | None:
    if attempt.usage is None:
        return None
    route_name, _, model_id = attempt.model.partition("/")
    route = generation.routes.get(route_name)
    if route and (price := route.facts(model_id).plugin_key("price")):
        return _at(price, attempt.usage)
    names = [model_id, *filter(None, [attempt.served_model])]
    return _listed(route_name, route.base_url if route else None, names, attempt.usage)


def _at(price: Price, usage: Usage) -> float:
    read = price.input if price.cached_input is None else price.cached_input
    write = price.input if price.cache_write is None else price.cache_write
    fresh = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
    cached = usage.cached_tokens * read + usage.cache_write_tokens * write
    return (fresh * price.input + cached + usage.output_tokens * price.output) / 1e6


def _listed(route_name: str, url: str | None, names: list[str], usage: Usage) -> float | None:
    import genai_prices

    # The URL or the route's name says who bills. A model's name alone does not: the same
    # model on your own server has no list price.
    prices = genai_prices.data_snapshot.get_snapshot()
    vendor = next((known.id for known in prices.providers if known.id == route_name), None)
    with contextlib.suppress(LookupError):
        vendor = prices.find_provider(None, None, url).id
    if vendor is None:
        return None
    used = genai_prices.Usage(
        input_tokens=max(usage.input_tokens, usage.cached_tokens + usage.cache_write_tokens),
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    for name in names:
        with contextlib.suppress(LookupError):
            return float(genai_prices.calc_price(used, name, provider_id=vendor).total_price)
    return None
