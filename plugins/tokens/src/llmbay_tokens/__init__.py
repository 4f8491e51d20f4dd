"""Count tokens, fit a history to a model's window, and price a reply."""

from ._api import afit, count, count_text, fit
from ._budget import Fitting, input_room
from ._cost import cost
from ._counter import Count, estimate
from ._fitted import Cut, Fitted
from ._plugin import Tokens

__all__ = [
    "Count",
    "Cut",
    "Fitted",
    "Fitting",
    "Tokens",
    "afit",
    "cost",
    "count",
    "count_text",
    "estimate",
    "fit",
    "input_room",
]
