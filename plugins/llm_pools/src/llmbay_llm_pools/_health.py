"""Remember which endpoints have been failing, and when each is due for a probe.

An endpoint that works has no entry, so health costs nothing while all is well.
"""

import logging
import time
from collections import OrderedDict
from dataclasses import dataclass
from typing import Literal, NamedTuple

from llmbay import Host, Route

from ._settings import HealthPolicy

_MOST_ENTRIES = 16_384
_LONGEST_REST = 300  # seconds, whatever a server asks for, since a key may be replaced meanwhile


class Place(NamedTuple):
    """One model at one endpoint. A server can be out of one model and still serve the rest."""

    kind: Literal["server", "key", "caller"]
    model: str
    base_url: str | None
    key_name: str | None = None
    account: str | None = None
    """Set for trouble that only one tenant or one call's key has."""

    def is_shared_at(self, endpoint: Route) -> bool:
        is_here = (self.model.partition("/")[0], self.base_url) == (
            endpoint.name,
            endpoint.base_url,
        )
        return is_here and not self.account and self.key_name in (None, endpoint.api_key_env)

    def __str__(self) -> str:
        key = f" with {self.key_name}" if self.key_name else ""
        whose = " for one tenant" if self.account else ""
        return f"{self.model} at {self.base_url or 'its route'}{key}{whose}"


@dataclass(slots=True)
class Trouble:
    cause: str
    failures: int = 0
    cooldown: float = 0
    """Zero until the endpoint is passed over."""
    since: float = 0
    until: float = 0
    asked_until: float = 0
    """When the server said to come back."""
    is_probed: bool = False

    def holds(self, now: float) -> bool:
        return now < self.until

    def outlook(self) -> str:
        left = max(0, self.until - time.monotonic())
        return "is being probed" if self.is_probed else f"is due for a probe in {left:.0f} s"


class Health:
    """The caller holds the plugin's lock, and publishes `news` once it has let go of that."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.troubles: OrderedDict[Place, Trouble] = OrderedDict()
        self.news: list[tuple[str, str, int, Place]] = []

    @property
    def policy(self) -> HealthPolicy:
        return self._host.generation.section("health") or HealthPolicy()

    def begin(self, place: Place, now: float) -> bool:
        """Whether this attempt is the probe. While that runs, other calls still pass over."""
        trouble = self.troubles.get(place)
        if trouble is None or not trouble.cooldown or trouble.holds(now):
            return False
        # Not for ever, since a probe may be a stream that nobody reads or closes.
        trouble.until, trouble.is_probed = now + self.policy.max_cooldown, True
        return True

    def end_probe(self, place: Place) -> None:
        if (trouble := self.troubles.get(place)) and trouble.is_probed:
            trouble.until, trouble.is_probed = 0, False

    def succeed(self, place: Place, began: float) -> None:
        # A server that is shutting down still finishes the streams that it began earlier.
        if (trouble := self.troubles.get(place)) and began >= trouble.since:
            del self.troubles[place]
            if trouble.cooldown:
                self.news.append(("endpoint_up", f"{place} answers again.", logging.INFO, place))

    def fail(self, place: Place, cause: str, began: float, at_least: float | None = None) -> None:
        """With `at_least`, it is passed over at once, and for no less than that."""
        now, policy = time.monotonic(), self.policy
        trouble = self.troubles.setdefault(place, Trouble(cause))
        self.troubles.move_to_end(place)
        if len(self.troubles) > _MOST_ENTRIES:
            self.troubles.popitem(last=False)
        trouble.cause, trouble.failures = cause, trouble.failures + 1
        if at_least is None and trouble.failures < policy.failures and not trouble.cooldown:
            return
        is_news = not trouble.cooldown
        # Calls that were under way, or had nowhere else to go, do not lengthen the cool-down.
        if is_news or (began >= trouble.since and not trouble.holds(now)):
            trouble.cooldown = min(2 * trouble.cooldown or policy.cooldown, policy.max_cooldown)
            trouble.since, trouble.until = now, now + trouble.cooldown
        trouble.asked_until = now + (at_least or 0)
        trouble.until = max(trouble.until, min(trouble.asked_until, now + _LONGEST_REST))
        if is_news:
            message = f"{place} is passed over for {trouble.until - now:.1f} s ({cause})."
            level = logging.INFO if place.account or cause == "rate_limit" else logging.WARNING
            self.news.append(("endpoint_down", message, level, place))

    def describe(self, endpoint: Route) -> list[str]:
        return [
            f"{place.model} is passed over ({trouble.cause}), and {trouble.outlook()}"
            for place, trouble in self.troubles.copy().items()
            if trouble.cooldown and place.is_shared_at(endpoint)
        ]
