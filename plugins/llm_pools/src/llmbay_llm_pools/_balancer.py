"""Choose each attempt's endpoint, and learn from how the attempt ends."""

import asyncio
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from llmbay import BaseRequest, EndpointChoice, Host, LLMError, Reply, Request, Result, Route

from ._affinity import Affinity
from ._health import Health, Place, Trouble
from ._load import Member, Pool, busyness

_SERVER_FAULTS = {"connection", "timeout", "server", "truncated", "empty_response"}
_KEY_FAULTS = {"auth", "missing_credential"}
_TIMER_SLACK = 0.01  # seconds by which a deadline's timer may fire early
_HANG_FACTOR = 10  # A probe of a server that hangs costs a whole wait, so those are kept rare.
_STICKY_LEAD = 16  # calls by which an endpoint may be over twice as busy and keep a conversation


class _Failed(Counter[tuple[str | None, str | None]]):
    """In a call's context: how often it has failed at each endpoint."""


@dataclass(slots=True, eq=False)
class _Attempt:
    request: BaseRequest
    members: Sequence[Member]
    pool: Pool | None
    account: str | None
    began: float
    member: Member
    probes: Sequence[Place] = ()


class Balancer:
    def __init__(self, host: Host) -> None:
        self._host = host
        self.health, self._affinity = Health(host), Affinity()
        self.pools: dict[str, Pool] = defaultdict(Pool)
        # Reentrant, because the garbage collector can end an abandoned stream at any point.
        self._lock = threading.RLock()

    def choose(self, route: Route, request: BaseRequest) -> EndpointChoice:
        account, now = self._host.account(request), time.monotonic()
        with self._lock:
            pool, members = self._members(route)
            attempt = _Attempt(request, members, pool, account, now, members[0])
            member = attempt.member = self._best(attempt)
            member.in_flight.add(attempt)
            if pool:
                pool.take_turn(member)
            if self.health.troubles:
                places = _places(attempt, member)
                attempt.probes = [place for place in places if self.health.begin(place, now)]
        endpoint = member.route
        return EndpointChoice(endpoint.base_url, endpoint.api_key_env, partial(self._end, attempt))

    def why_passed_over(self, route: Route, request: BaseRequest) -> str | None:
        """A wrong key is never the reason, since going to another model would hide it."""
        account, now = self._host.account(request), time.monotonic()
        with self._lock:
            pool, members = self._members(route)
            return self._why_unavailable(_Attempt(request, members, pool, account, now, members[0]))

    def describe(self, endpoint: Route) -> str:
        with self._lock:
            found, pool = self.health.describe(endpoint), self.pools.get(endpoint.name)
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

    def _best(self, attempt: _Attempt) -> Member:
        """Among those that are well, else among all, so that the last endpoint is always tried."""
        request, now = attempt.request, attempt.began
        members = self._well(attempt, now) or self._least_bad(attempt, now)
        if failed := request.context.get(_Failed):
            fewest = min(failed[_tried_as(request, member)] for member in members)
            members = [each for each in members if failed[_tried_as(request, each)] == fewest]
        best = min(members, key=busyness)
        home = self._affinity.home_of(request) if isinstance(request, Request) else None
        if home and home in members and busyness(home)[0] <= 2 * busyness(best)[0] + _STICKY_LEAD:
            return home
        return best

    def _well(self, attempt: _Attempt, now: float) -> list[Member]:
        """If all of them are silent, it is more likely that the answers are long."""
        pool, members = attempt.pool, list(attempt.members)
        if self.health.troubles:
            members = [each for each in members if not self._holding(attempt, each, now)]
        heard = [
            each for each in members if not (each.unanswered and pool and pool.hangs(each, now))
        ]
        return heard or members

    def _least_bad(self, attempt: _Attempt, now: float) -> list[Member]:
        """Those that have not asked for a pause, or else the one whose pause ends first."""
        pauses = {member: self._pause(attempt, member, now) for member in attempt.members}
        shortest = min(pauses.values())
        return [member for member, pause in pauses.items() if pause == shortest]

    def _pause(self, attempt: _Attempt, member: Member, now: float) -> float:
        holding = self._holding(attempt, member, now)
        return max([0, *(each.asked_until - now for each in holding if each.cause == "rate_limit")])

    def _holding(self, attempt: _Attempt, member: Member, now: float) -> list[Trouble]:
        found = map(self.health.troubles.get, _places(attempt, member))
        return [trouble for trouble in found if trouble and trouble.holds(now)]

    def _why_unavailable(self, attempt: _Attempt) -> str | None:
        now, causes = time.monotonic(), set[str]()
        if self._well(attempt, now):
            return None
        for member in attempt.members:
            causes |= {each.cause for each in self._holding(attempt, member, now)}
        return ", ".join(sorted(causes - _KEY_FAULTS)) or None

    def _end(self, attempt: _Attempt, outcome: Result | BaseException) -> None:
        with self._lock:
            attempt.member.in_flight.discard(attempt)
            for place in attempt.probes:
                self.health.end_probe(place)
            if isinstance(outcome, Result):
                self._answered(attempt, outcome)
            elif isinstance(outcome, LLMError):
                self._failed(attempt, outcome)
            elif isinstance(outcome, asyncio.CancelledError):
                self._given_up(attempt)
            news, self.health.news = self.health.news, []
        for kind, message, level, place in news:
            self._host.record(
                kind, message, level=level, model=place.model, base_url=place.base_url
            )

    def _answered(self, attempt: _Attempt, result: Result) -> None:
        request, member = attempt.request, attempt.member
        if self.health.troubles and not result.cached:
            for place in _places(attempt, member):
                self.health.succeed(place, attempt.began)
        if attempt.pool and isinstance(request, Request) and isinstance(result, Reply):
            self._affinity.remember(request, result.message, member)

    def _failed(self, attempt: _Attempt, error: LLMError) -> None:
        request, member = attempt.request, attempt.member
        server, account, _ = _places(attempt, member)
        # Either the model did answer, or middleware refused the call, as for a tenant's own limit.
        if error.reply or error.destination is None:
            return
        if error.code in _SERVER_FAULTS:
            self.health.fail(server, error.code, attempt.began, error.retry_after or None)
        elif error.code == "rate_limit":
            self.health.fail(account, error.code, attempt.began, error.retry_after or None)
        elif error.code == "quota" or (attempt.pool and _is_pools_bad_key(request, error)):
            self.health.fail(account, error.code, attempt.began)
        else:
            return
        failed, now = request.context.setdefault(_Failed, _Failed()), time.monotonic()
        # Another key is no remedy for a server that is down.
        alike = attempt.members if error.code in _SERVER_FAULTS else [member]
        url = member.route.base_url
        failed.update({_tried_as(request, each) for each in alike if each.route.base_url == url})
        if attempt.pool:
            well = self._well(attempt, now)
            error.has_alternative = any(not failed[_tried_as(request, each)] for each in well)
            if error.code == "rate_limit" and error.retry_after:  # Another may be free sooner.
                pauses = (self._pause(attempt, each, now) for each in attempt.members)
                error.retry_after = min(error.retry_after, *pauses) or None
        if request.has_fallback and self._why_unavailable(attempt):
            error.retryable = False

    def _given_up(self, attempt: _Attempt) -> None:
        request, member, now = attempt.request, attempt.member, time.monotonic()
        server, _, caller = _places(attempt, member)
        pool = attempt.pool
        # One caller's impatience never takes the last endpoint away from the others.
        if pool and pool.is_silent(member, now) and {*self._well(attempt, now)} - {member}:
            rest = min(_HANG_FACTOR * member.silence(now), self.health.policy.max_cooldown)
            self.health.fail(server, "silence", attempt.began, rest)
        elif request.deadline and request.deadline < now + _TIMER_SLACK:
            # A tenant's timeout may just be short, which must not move the others' calls.
            self.health.fail(caller, "timeout", attempt.began)


def _places(attempt: _Attempt, member: Member) -> tuple[Place, Place, Place]:
    """Where trouble is kept: that of the server, of this attempt's key, and of its caller."""
    request, (url, key_name) = attempt.request, _tried_as(attempt.request, member)
    return (
        Place("server", request.model, url),
        Place("key", request.model, url, key_name, attempt.account),
        Place("caller", request.model, url, None, request.tenant or attempt.account),
    )


def _tried_as(request: BaseRequest, member: Member) -> tuple[str | None, str | None]:
    """To a call with its own key, endpoints that differ only in their keys are the same."""
    return member.route.base_url, None if request.own else member.route.api_key_env


def _is_pools_bad_key(request: BaseRequest, error: LLMError) -> bool:
    """A 403 is left out, because it is often about the request."""
    return not request.own and (error.code == "missing_credential" or error.status == 401)
