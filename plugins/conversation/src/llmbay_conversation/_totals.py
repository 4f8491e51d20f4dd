"""What a conversation has used. It is priced only when asked: the list prices are heavy."""

import threading

import msgspec

from llmbay import Usage
from llmbay_tokens import Charge, total_cost


class Totals(msgspec.Struct, frozen=True):
    """Sums over every billed attempt. One unknown term makes its sum None."""

    steps: int = 0
    usage: Usage | None = Usage(0, 0)
    cost: float | None = 0.0
    """In US dollars."""


class Bill:
    def __init__(self) -> None:
        self.steps = 0
        self._usage: Usage | None = Usage(0, 0)
        self._cost: float | None = 0.0
        self._unsummed: list[Charge] = []
        self._lock = threading.Lock()

    def add(self, charges: tuple[Charge, ...]) -> None:
        with self._lock:
            self._unsummed += charges

    def totals(self) -> Totals:
        with self._lock:
            cost = total_cost(self._unsummed)
            self._cost = None if self._cost is None or cost is None else self._cost + cost
            for charge in self._unsummed:
                usage = charge.spent.usage
                self._usage = self._usage and usage and self._usage + usage
            self._unsummed = []
            return Totals(self.steps, self._usage, self._cost)
