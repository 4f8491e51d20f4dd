"""Hold a conversation to its spending cap. Where a cost cannot be known, it stops."""

import dataclasses
from typing import NamedTuple

from llmbay import AsyncKernel, Request, Spent, Usage
from llmbay_tokens import charges, cost, estimate

from ._entries import Asked, Failed
from ._errors import SpendingCapReached
from ._history import History


class Cap(NamedTuple):
    """A conversation's `max_cost`. One that runs as a tool is under its caller's too."""

    history: History
    dollars: float

    def check(self, needed: float) -> None:
        """Raise unless there is room for a request whose input costs that much."""
        billed = self.history.bill.totals().cost
        if billed is None:
            raise _stop(
                "max_cost cannot be kept, because a reply in this conversation came without usage "
                "or from a model without a price. Go on without max_cost, or start a new "
                "conversation."
            )
        spent = billed + self.history.reserved
        if spent + needed > self.dollars:
            raise _stop(
                f"This conversation has spent ${spent:.4g} of its max_cost of ${self.dollars:g}, "
                f"and the next step needs ${needed:.2g} for its input alone. Raise max_cost to "
                "go on."
            )


def input_cost(kernel: AsyncKernel, request: Request) -> float:
    """The estimated cost of sending `request` to the dearest model that may get it."""
    dearest = 0.0
    for spent in _estimated_inputs(kernel, request):
        if (price := cost(kernel, spent)) is None:
            raise _stop(
                f"max_cost cannot be kept, because {spent.model} has no known price. Give the "
                "model a `price` in the settings, or go on without max_cost."
            )
        dearest = max(dearest, price)
    return dearest


def lost_request(kernel: AsyncKernel, asked: Asked, like: Request, history: History) -> Failed:
    """End a request whose process died. It is billed all the same, so its input is counted."""
    request = like.replace(model=asked.model, messages=history.to_send())
    charged = charges(kernel, _estimated_inputs(kernel, request)[:1])
    if asked.reserved:  # That is the price of the time, and the model may have none by now.
        charged = tuple(dataclasses.replace(each, dollars=asked.reserved) for each in charged)
    return Failed(asked.step, "interrupted", "No answer was recorded.", charges=charged)


def _estimated_inputs(kernel: AsyncKernel, request: Request) -> list[Spent]:
    """One for each model that may get the request, best first."""
    sent, own_url = estimate(request), request.own.base_url if request.own else None
    generation, found = kernel.host.generation, []
    for model in generation.behind(request.model):
        route_name, _, model_id = model.partition("/")
        if route := generation.routes.get(route_name):
            tokens = min(sent, route.facts(model_id).context_window or sent)
            found.append(Spent(model, Usage(tokens, 0, estimated=True), base_url=own_url))
    return found


def _stop(message: str) -> SpendingCapReached:
    return SpendingCapReached(message, code="quota")
