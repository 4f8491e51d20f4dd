"""How busy each endpoint of a pool is, and whether it has fallen silent.

A server that hangs gives no error for minutes, and one body shows no progress until it is whole.
So silence is judged against how long the pool's answers usually take to begin.
"""

import time
from dataclasses import dataclass, field

from llmbay import Route

_LEAST_PATIENCE = 1.0  # seconds
_TIMES_THE_USUAL = 5


@dataclass(slots=True, eq=False)
class Member:
    """One endpoint of a pool."""

    route: Route
    weight: float = 1
    in_flight: set[object] = field(default_factory=set)
    next_turn: float = 0
    """Decides between members that are equally busy, so that weights hold for single calls too."""
    unanswered: set[object] = field(default_factory=set)
    _silent_since: float = 0
    _earlier_silence: float = 0

    @property
    def load(self) -> float:
        return len(self.in_flight) / self.weight

    def silence(self, now: float) -> float:
        """For how long requests have waited here since anything was last heard."""
        return self._earlier_silence + (now - self._silent_since if self.unanswered else 0)

    def note_sent(self, request: object, now: float) -> None:
        if not self.unanswered:
            self._silent_since = now
        self.unanswered.add(request)

    def note_heard(self, request: object, now: float) -> None:
        self.unanswered.discard(request)
        self._silent_since, self._earlier_silence = now, 0

    def note_given_up(self, request: object, now: float) -> None:
        if request in self.unanswered:
            self._earlier_silence, self._silent_since = self.silence(now), now
            self.unanswered.discard(request)


class Pool:
    def __init__(self) -> None:
        self.route: Route | None = None
        self.members: dict[tuple[str | None, str | None], Member] = {}
        self._turn = 0.0
        self._usual_wait: float | None = None

    def follow(self, route: Route) -> None:
        """Take the route's present list. Members that stay keep their calls in flight."""
        members = {}
        for endpoint, listed in zip(route.endpoints, route.settings.endpoints or (), strict=True):
            pair = endpoint.base_url, endpoint.api_key_env
            member = members[pair] = self.members.get(pair) or Member(endpoint)
            member.route, member.weight = endpoint, listed.weight
        self.route, self.members = route, members

    def member_at(self, endpoint: Route) -> Member | None:
        return self.members.get((endpoint.base_url, endpoint.api_key_env))

    def take_turn(self, member: Member) -> None:
        # One that was away does not get the turns that it missed.
        self._turn = max(self._turn, member.next_turn)
        member.next_turn = self._turn + 1 / member.weight

    def note_answered(self, member: Member, request: object, sent_at: float) -> None:
        now = time.monotonic()
        member.note_heard(request, now)
        # It rises fast and falls slowly, so that long answers among short ones are no alarm.
        wait, usual = now - sent_at, self._usual_wait or 0
        self._usual_wait = usual + (wait - usual) * (0.5 if wait > usual else 0.05)

    def is_silent(self, member: Member, now: float) -> bool:
        if self._usual_wait is None:
            return False
        return member.silence(now) > max(_LEAST_PATIENCE, _TIMES_THE_USUAL * self._usual_wait)

    def hangs(self, member: Member, now: float) -> bool:
        """One silent request may just have a long answer."""
        return len(member.unanswered) > 1 and self.is_silent(member, now)
