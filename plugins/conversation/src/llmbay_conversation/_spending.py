"""Hold a conversation to its spending cap. Where a cost cannot be known, it stops."""

from typing import NamedTuple

from llmbay import AsyncKernel, Request, Spent, Usage
from llmbay_tokens import cost, estimate

from ._errors import SpendingCapReached
from ._history import History


class Cap(NamedTuple):
    """A conversation's `max_cost`. One that runs as a tool is under its caller's too."""

    history: History
    dollars: float


def reserve(kernel: AsyncKernel, history: History, request: Request, cap: float) -> float:
    """The estimated cost of sending `request`. Raises unless the cap has room for it."""
    billed = history.bill.totals().cost
    if billed is None:
        raise _stop(
            "max_cost cannot be kept, because a reply in this conversation came without usage or "
            "from a model without a price. Go on without max_cost, or start a new conversation."
        )
    spent = billed + history.reserved
    needed = _dearest(kernel, request)
    if spent + needed > cap:
        raise _stop(
            f"This conversation has spent ${spent:.4g} of its max_cost of ${cap:g}, and the next "
            f"step needs ${needed:.2g} for its input alone. Raise max_cost to go on."
        )
    return needed


def _dearest(kernel: AsyncKernel, request: Request) -> float:
    sent, own_url = estimate(request), request.own.base_url if request.own else None
    generation, dearest = kernel.host.generation, 0.0
    for model in generation.behind(request.model):
        route_name, _, model_id = model.partition("/")
        if (route := generation.routes.get(route_name)) is None:
            continue  # nothing can be sent to it
        window = route.facts(model_id).context_window
        usage = Usage(min(sent, window or sent), 0)
        if (price := cost(kernel, Spent(model, usage, base_url=own_url))) is None:
            raise _stop(
                f"max_cost cannot be kept, because {model} has no known price. Give the model a "
                "`price` in the settings, or go on without max_cost."
            )
        dearest = max(dearest, price)
    return dearest


def _stop(message: str) -> SpendingCapReached:
    return SpendingCapReached(message, code="quota")
