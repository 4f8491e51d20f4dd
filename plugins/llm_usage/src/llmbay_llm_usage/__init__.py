"""A ledger with a row for each attempt, and a spending cap for each tenant."""

from ._plugin import UsageLedger, enable_ledger, totals
from ._settings import Cap
lazy from ._totals import GROUPS, Total

__all__ = ["GROUPS", "Cap", "Total", "UsageLedger", "enable_ledger", "totals"]
