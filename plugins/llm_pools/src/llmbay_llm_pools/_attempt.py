"""One attempt's view of its route's endpoints: how each stands for its model, key and caller."""

import heapq
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from llmbay import BaseRequest

from ._health import Health, Place, Trouble
from ._load import Member, Pool

_KEY_FAULTS = {"auth", "missing_credential"}


class Failures(Counter[tuple[str | None, str | None]]):
    """In a call's context: how often it has failed at each endpoint."""


class Standing(NamedTuple):
    """What speaks against an endpoint, the gravest first. So less is better."""

    is_passed_over: bool
    pause: float
    """Seconds that are left of what a 429 asked for."""
    hangs: bool
    failures: int
    """Those of this call."""


class Attempt:
    """Whoever uses one holds the balancer's lock."""

    member: Member
    """The endpoint that was chosen."""
    probes: Sequence[Place] = ()

    def __init__(
        self,
        request: BaseRequest,
        account: str | None,
        health: Health,
        pool: Pool | None,
        members: Sequence[Member],
    ) -> None:
        self.request, self.pool, self.members = request, pool, members
        self._account, self._health = account, health
        self.began = time.monotonic()

    def best(self) -> Member:
        """The least busy of those that stand best, so that the last endpoint is always tried."""
        unwell = []
        for member in self._least_busy_first():
            standing = self.standing(member, self.began)
            if not any(standing):
                return member
            unwell.append((standing, member))
        return min(unwell, key=lambda pair: pair[0])[1]

    def standing(self, member: Member, now: float) -> Standing:
        failed = self.request.context.get(Failures)
        failures = failed[self.tried_as(member)] if failed else 0
        if troubles := self._troubles(member, now):
            asked = [each.asked_until - now for each in troubles if each.cause == "rate_limit"]
            return Standing(True, max([0, *asked]), False, failures)
        return Standing(False, 0, self.pool is not None and self.pool.hangs(member, now), failures)

    def well(self, now: float) -> list[Member]:
        """If all of them are silent, it is more likely that the answers are long."""
        members = [each for each in self.members if not self._troubles(each, now)]
        heard = [each for each in members if not (self.pool and self.pool.hangs(each, now))]
        return heard or members

    def why_all_are_passed_over(self) -> str | None:
        """A wrong key is never the reason, since going to another model would hide it."""
        now, causes = time.monotonic(), set[str]()
        for member in self.members:
            if not (troubles := self._troubles(member, now)):
                return None
            causes.update(each.cause for each in troubles)
        return ", ".join(sorted(causes - _KEY_FAULTS)) or None

    def places(self, member: Member) -> tuple[Place, Place, Place]:
        """Where trouble is kept: that of the server, of this attempt's key, and of its caller."""
        request, (url, key_name) = self.request, self.tried_as(member)
        return (
            Place("server", request.model, url),
            Place("key", request.model, url, key_name, self._account),
            Place("caller", request.model, url, None, request.tenant or self._account),
        )

    def tried_as(self, member: Member) -> tuple[str | None, str | None]:
        """To a call with its own key, endpoints that differ only in their keys are the same."""
        return member.route.base_url, None if self.request.own else member.route.api_key_env

    def _troubles(self, member: Member, now: float) -> list[Trouble]:
        if not self._health.troubles:
            return []
        found = map(self._health.troubles.get, self.places(member))
        return [trouble for trouble in found if trouble and trouble.holds(now)]

    def _least_busy_first(self) -> Iterator[Member]:
        """A heap spares sorting them all, since one of the first few is usually taken."""
        members = self.members
        heap = [(each.load, each.next_turn, number) for number, each in enumerate(members)]
        heapq.heapify(heap)
        while heap:
            yield members[heapq.heappop(heap)[-1]]
