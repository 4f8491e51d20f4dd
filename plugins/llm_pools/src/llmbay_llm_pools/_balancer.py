"""Choose each attempt's endpoint. The pools and their health change only under its lock."""

import threading
import time
from collections import defaultdict
from functools import partial

from llmbay import BaseRequest, EndpointChoice, Host, Reply, Request, Result, Route

from ._affinity import Affinity
from ._attempt import Attempt
from ._health import Health
from ._load import Member, Pool
from ._outcomes import note_outcome

_STICKY_LEAD = 16  # calls by which an endpoint may be over twice as busy and keep a conversation


class Balancer:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._health, self._affinity = Health(host), Affinity()
        self.pools: dict[str, Pool] = defaultdict(Pool)
        # Reentrant, because the garbage collector can end an abandoned stream at any point.
        self._lock = threading.RLock()

    def choose(self, route: Route, request: BaseRequest) -> EndpointChoice:
        account, health = self._host.account(request), self._health
        with self._lock:
            attempt = Attempt(request, account, health, *self._members(route))
            member = attempt.member = self._home_or_best(attempt)
            member.in_flight.add(attempt)
            if attempt.pool:
                attempt.pool.take_turn(member)
            if health.troubles:
                places = attempt.places(member)
                attempt.probes = [place for place in places if health.begin(place, attempt.began)]
        endpoint = member.route
        return EndpointChoice(endpoint.base_url, endpoint.api_key_env, partial(self._end, attempt))

    def why_passed_over(self, route: Route, request: BaseRequest) -> str | None:
        account = self._host.account(request)
        with self._lock:
            attempt = Attempt(request, account, self._health, *self._members(route))
            return attempt.why_all_are_passed_over()

    def describe(self, endpoint: Route) -> str:
        with self._lock:
            found, pool = self._health.describe(endpoint), self.pools.get(endpoint.name)
            member, now = pool and pool.member_at(endpoint), time.monotonic()
            if pool and member and pool.hangs(member, now):
                found.append(
                    f"it is passed over, having been silent for {member.silence(now):.0f} s"
                )
        return "; ".join(found)

    def _members(self, route: Route) -> tuple[Pool | None, list[Member]]:
        if not route.settings.endpoints:
            return None, [Member(route)]
        pool = self.pools[route.name]
        if pool.route is not route:
            pool.follow(route)
        return pool, [*pool.members.values()]

    def _home_or_best(self, attempt: Attempt) -> Member:
        request, now, best = attempt.request, attempt.began, attempt.best()
        home = self._affinity.home_of(request) if isinstance(request, Request) else None
        if (
            home
            and home in attempt.members
            and attempt.standing(home, now) == attempt.standing(best, now)
            and home.load <= 2 * best.load + _STICKY_LEAD
        ):
            return home
        return best

    def _end(self, attempt: Attempt, outcome: Result | BaseException) -> None:
        request = attempt.request
        with self._lock:
            attempt.member.in_flight.discard(attempt)
            note_outcome(self._health, attempt, outcome)
            if attempt.pool and isinstance(request, Request) and isinstance(outcome, Reply):
                self._affinity.remember(request, outcome.message, attempt.member)
            news, self._health.news = self._health.news, []
        for kind, message, level, place in news:
            self._host.record(
                kind, message, level=level, model=place.model, base_url=place.base_url
            )
