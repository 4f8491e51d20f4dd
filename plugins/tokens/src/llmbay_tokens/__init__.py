"""Count tokens, fit a history to a model's window, and price a reply."""

from ._api import afit, count, count_text, fit
from ._counting.counter import Count, estimate
from ._fitting.budget import Fitting, Unfitted, fitting_for, input_room
from ._fitting.fitted import Cut, Fitted
from ._fitting.summaries import SummaryStore
from ._plugin import Tokens
from ._pricing.cost import Charge, charge_on, charges, cost, total_cost

__all__ = [
    "Charge",
    "Count",
    "Cut",
    "Fitted",
    "Fitting",
    "SummaryStore",
    "Tokens",
    "Unfitted",
    "afit",
    "charge_on",
    "charges",
    "cost",
    "count",
    "count_text",
    "estimate",
    "fit",
    "fitting_for",
    "input_room",
    "total_cost",
]
