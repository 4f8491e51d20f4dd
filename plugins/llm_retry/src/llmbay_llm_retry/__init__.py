"""Try again after failures that may pass, on the same route."""

from ._ledger import Ledger, Retried
from ._plugin import Retry
from ._policy import RetryPolicy

__all__ = ["Ledger", "Retried", "Retry", "RetryPolicy"]
