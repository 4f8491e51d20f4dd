"""Spread one process's calls evenly over the minute.

A call goes once those before it have been paid for in time. So a call of any size goes in the
end, and there is no burst to trip a server that enforces its limit by the second.
"""

import time

from ._policy import LimitPolicy

SLACK = 0.05  # seconds that a call may go early, which makes up for timers that fire late


class Pace:
    """Debts are in requests and tokens, not time, so a changed limit applies to them at once."""

    def __init__(self) -> None:
        self._requests = self._tokens = 0.0
        self._as_of = self.paid_off_at = time.monotonic()

    def wait(self, policy: LimitPolicy) -> float:
        """Seconds until the next call may go."""
        self._pay_off(policy)
        return max(0, policy.seconds_for(self._requests, self._tokens) - SLACK)

    def charge(self, policy: LimitPolicy, requests: int, tokens: int) -> None:
        """Negative amounts give back."""
        self._pay_off(policy)
        self._requests += requests
        self._tokens += tokens
        self.paid_off_at = self._as_of + policy.seconds_for(self._requests, self._tokens)

    def _pay_off(self, policy: LimitPolicy) -> None:
        now = time.monotonic()
        elapsed, self._as_of = now - self._as_of, now
        self._requests = _left(self._requests, elapsed, policy.seconds_for(1, 0))
        self._tokens = _left(self._tokens, elapsed, policy.seconds_for(0, 1))


def _left(debt: float, elapsed: float, seconds_each: float) -> float:
    return max(0, debt - elapsed / seconds_each) if seconds_each else 0
