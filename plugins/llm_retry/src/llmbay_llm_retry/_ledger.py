"""Where spent retries are counted."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Retried:
    """The state of one budget as a wait begins. Times are on the clock of `time.time`."""

    budget: str
    """Names the route and the policy."""
    number: int
    first_failed_at: float
    resume_at: float
    code: str
    message: str


class Ledger:
    """In memory, for one call. Pass a durable subclass in `context=` to outlast a restart."""

    def __init__(self) -> None:
        self._latest: dict[str, Retried] = {}

    async def latest(self, budget: str) -> Retried | None:
        return self._latest.get(budget)

    async def append(self, retried: Retried) -> None:
        self._latest[retried.budget] = retried
