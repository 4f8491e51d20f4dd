"""Keep what each attempt is billed for, where every part of the chain around it can ask."""

from msgspec.structs import replace

from .operations import Assembler
from .results import Spent


class Bill:
    """One attempt's. It can be read at any time, since middleware is closed before its attempt."""

    __slots__ = ("_assembler", "_spent", "_tabs")

    def __init__(self, assembler: Assembler, tabs: tuple[Tab, ...]) -> None:
        self._assembler: Assembler | None = assembler
        self._spent: Spent | None = None
        self._tabs = tabs
        for tab in tabs:
            tab.append(self)

    def spent(self) -> Spent | None:
        assembler = self._assembler
        return _spent_by(assembler) if assembler else self._spent

    def settle(self, failure: Exception | None) -> None:
        """Let go of the answer, and of a free attempt: a call may retry for hours."""
        self._spent = _spent_by(self._assembler, failure) if self._assembler else self._spent
        if self._spent is None:
            for tab in self._tabs:
                tab.remove(self)
        self._assembler, self._tabs = None, ()


Tab = list[Bill]
"""The attempts that were made through one part of the chain."""


def _spent_by(assembler: Assembler, failure: Exception | None = None) -> Spent | None:
    spent, route = assembler.spent(failure), assembler.request.route
    return replace(spent, base_url=route.base_url) if spent and route.chosen_from else spent


def spent_on(tab: Tab) -> tuple[Spent, ...]:
    return tuple(filter(None, map(Bill.spent, tab)))
