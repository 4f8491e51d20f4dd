"""Work out what a call cost from the usage of its attempts. An unknown cost is None, never 0."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

lazy import genai_prices

from llmbay import AsyncKernel, Host, Kernel, LLMError, Result, Route, Spent, Usage

from .._settings import Price

Outcome = Result | LLMError | Spent | Iterable[Spent]
_NAMES_FOR_A_TIER = ("service_tier", "speed", "processing")  # in the list prices
# Bedrock has two hosts for one price list, and the library knows one of them.
_BEDROCK_MANTLE = re.compile(r"^https://bedrock-mantle(\.[a-z0-9-]+)\.api\.aws(?=/|$)")


@dataclass(frozen=True)
class Charge:
    """A billed attempt with all that decides its price, so that it can be priced later."""

    spent: Spent
    time: datetime
    dollars: float | None = None
    """The cost at the model's `price:`, or else as the server reported it."""
    url: str | None = None
    """Without either, the URL that the attempt went to decides whose list price applies."""


def cost(kernel: Kernel | AsyncKernel | Host, outcome: Outcome) -> float | None:
    """US dollars for every billed attempt: at its `price:`, as reported, or at the list price."""
    return total_cost(charges(kernel, outcome))


def charges(kernel: Kernel | AsyncKernel | Host, outcome: Outcome) -> tuple[Charge, ...]:
    """Note each billed attempt for `total_cost`. This does not load the list prices."""
    routes = (kernel if isinstance(kernel, Host) else kernel.host).generation.routes
    attempts = _billed_attempts(outcome)
    return tuple(charge_on(routes.get(each.model.partition("/")[0]), each) for each in attempts)


def total_cost(charged: Iterable[Charge]) -> float | None:
    """Add up charges in US dollars, or give None if a price is unknown. This needs no kernel."""
    total = 0.0
    for charge in charged:
        dollars = _cost_at_list_price(charge) if charge.dollars is None else charge.dollars
        if dollars is None:
            return None
        total += dollars
    return total


def _billed_attempts(outcome: Outcome) -> Iterable[Spent]:
    if isinstance(outcome, Spent):
        return (outcome,)
    if isinstance(outcome, Result) and not (outcome.spent or outcome.cached):
        # This reply was put together by hand, and not by a call.
        return (Spent(outcome.model, outcome.usage, outcome.served_model),)
    return outcome.spent if isinstance(outcome, (Result, LLMError)) else outcome


def charge_on(route: Route | None, spent: Spent) -> Charge:
    """Note one attempt by the route that it was pinned to, which may not be the live one."""
    model_id, now = spent.model.partition("/")[2], datetime.now(UTC)
    if route and spent.usage and (price := route.facts(model_id).plugin_key("price")):
        dollars = _cost_at_price(price, spent.usage)
        return Charge(spent, now, spent.usage.reported_cost if dollars is None else dollars)
    if spent.usage and spent.usage.reported_cost is not None:
        return Charge(spent, now, spent.usage.reported_cost)
    return Charge(spent, now, url=spent.base_url or (route.base_url if route else None))


def _cost_at_price(price: Price, usage: Usage) -> float | None:
    searches = (usage.web_searches, price.web_search), (usage.file_searches, price.file_search)
    if any(number and fee is None for number, fee in searches):
        return None
    fees = sum(number * (fee or 0) for number, fee in searches)
    read = price.input if price.cached_input is None else price.cached_input
    write = price.input if price.cache_write is None else price.cache_write
    fresh = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
    long_write = 2 * price.input if price.cache_write_1h is None else price.cache_write_1h
    for_an_hour = _written_for_an_hour(usage)
    cached = usage.cached_tokens * read + for_an_hour * long_write
    cached += (usage.cache_write_tokens - for_an_hour) * write
    return fees + (fresh * price.input + cached + usage.output_tokens * price.output) / 1e6


def _written_for_an_hour(usage: Usage) -> int:
    return min(usage.cache_write_1h_tokens, usage.cache_write_tokens)


def _cost_at_list_price(charge: Charge) -> float | None:
    # Only the URL says who bills: a gateway may have a vendor's name and serve its models.
    spent, usage, url = charge.spent, charge.spent.usage, charge.url
    if usage is None or url is None or not url.startswith("https://"):
        return None

    url = _BEDROCK_MANTLE.sub(r"https://bedrock-runtime\1.amazonaws.com", url)
    used = genai_prices.Usage(
        input_tokens=max(usage.input_tokens, usage.cached_tokens + usage.cache_write_tokens),
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=_written_for_an_hour(usage) or None,
        web_searches=usage.web_searches or None,
        storage_searches=usage.file_searches or None,
    )
    tier = usage.service_tier
    for name in filter(None, [spent.model.partition("/")[2], spent.served_model]):
        # The library also raises for counts that contradict each other or are out of all range.
        with contextlib.suppress(LookupError, ValueError, ArithmeticError):
            found = genai_prices.calc_price(
                used,
                name,
                provider_api_url=url,
                genai_request_timestamp=charge.time,
                price_context=dict.fromkeys(_NAMES_FOR_A_TIER, tier) if tier else None,
            )
            # For a tier that it does not know, the library gives the standard price.
            variants = found.model.price_variants or ()
            if tier and not any(tier in variant.when.values() for variant in variants):
                return None
            # It also takes a search for which it knows no fee to be free.
            listed = found.model_price
            if (usage.web_searches and listed.web_searches_kcount is None) or (
                usage.file_searches and listed.storage_searches_kcount is None
            ):
                return None
            return float(found.total_price)
    return None
