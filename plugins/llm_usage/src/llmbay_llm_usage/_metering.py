"""Follow one attempt: reserve for it if its tenant is capped, and note how it ended."""

import asyncio
import time
from collections.abc import AsyncIterator

from msgspec.structs import replace

from llmbay import (
    BaseRequest,
    Done,
    Event,
    LLMError,
    Next,
    Reply,
    Request,
    RouteMoved,
    Spent,
    Usage,
)
from llmbay_tokens import Charge, charge_on, estimate, total_cost

from ._holds import Hold, refused
from ._settings import Cap
from ._tables import Attempt
from ._writer import Writer


async def metered(
    writer: Writer, cap: Cap | None, request: BaseRequest, call_next: Next
) -> AsyncIterator[Event]:
    route, outcome, reply = request.route, "abandoned", None
    attempt = Attempt(
        writer.backlog.new_id(),
        time.time(),
        request.tenant or "",
        route.name,
        route.origin or "",  # a path or a query may hold a secret
        request.model,
    )
    if cap:
        await writer.reserve(Hold(attempt, cap, await _cost_of_input(request)))
        attempt.hold = attempt.id
    began = time.perf_counter()

    def note() -> None:
        if writer.unfinished.pop(attempt.id, None) is None:
            return
        attempt.outcome, attempt.seconds = outcome, time.perf_counter() - began
        for spent in call_next.spent[-1:]:
            attempt.charge = _charge(request, spent, reply, is_capped=cap is not None)
        writer.add(attempt)

    async def end() -> None:
        if attempt.id in writer.unfinished:
            note()
            await writer.make_safe()

    writer.unfinished[attempt.id] = note
    try:
        async for event in call_next(request):
            if type(event) is Done:  # whoever reads it may call again before closing this
                outcome, reply = "ok", event.reply
                await end()
            yield event
    except RouteMoved:
        outcome = "route_moved"
        raise
    except LLMError as error:
        outcome, reply = error.code, error.reply
        raise
    except Exception:
        outcome = "error"
        raise
    finally:
        await end()


async def _cost_of_input(request: BaseRequest) -> float:
    charge = charge_on(request.route, Spent(request.model, Usage(estimate(request), 0)))
    if (dollars := charge.dollars) is None:  # list prices take a while to load
        dollars = await asyncio.to_thread(total_cost, [charge])
    if dollars is None:
        raise refused(
            f"Tenant {request.tenant!r} has a spending cap, and the price of {request.model} is "
            "not known. Nothing was sent. Give the model a `price:` in the settings."
        )
    return dollars


def _charge(request: BaseRequest, spent: Spent, reply: object, is_capped: bool) -> Charge:
    """What was billed must not pass for free, or a cap would never fill."""
    if spent.usage is None:
        output = 0
        if isinstance(request, Request) and isinstance(reply, Reply):
            output = estimate(request.replace(messages=(reply.message,), tools=(), output=None))
        spent = replace(spent, usage=Usage(estimate(request), output, estimated=True))
    charge = charge_on(request.route, spent)
    if is_capped and spent.usage and spent.usage.service_tier and total_cost([charge]) is None:
        at_usual_price = replace(spent.usage, service_tier=None, estimated=True)
        return charge_on(request.route, replace(spent, usage=at_usual_price))
    return charge
