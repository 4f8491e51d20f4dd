"""One endpoint's gate: let calls through in order, as its live limits allow."""

import copy
import logging
import threading
import time
from dataclasses import dataclass, field
from functools import cached_property

from llmbay import BaseRequest, Host, LLMError, Request, Route, RouteMoved, Usage
from llmbay_tokens import estimate

from ._pace import SLACK, Pace
from ._policy import LimitPolicy
from ._queue import HEARTBEAT, Queue
from ._shared import SharedPace, SharedPaces
from ._slots import UNREAD_AFTER, Slot, Slots

_FIRST_GUESS = 1000  # output tokens, until the route has answered once
_LONGEST_PAUSE = 60.0  # seconds, for a request that has no deadline


class _PausesMet(set[str]):
    """In a call's context: the paused gates from which it has gone back to its pool."""


@dataclass
class Ticket:
    """What one attempt holds."""

    request: BaseRequest
    slot: Slot = field(default_factory=Slot)
    tokens: int = 0
    shared: SharedPace | None = None

    @cached_property
    def input_tokens(self) -> int:
        return estimate(self.request)


class Gate:
    def __init__(self, name: str, host: Host, shared: SharedPaces) -> None:
        self._name = name
        self._host, self._shared = host, shared
        self._queue, self._slots, self._pace = Queue(), Slots(), Pace()
        self._lock = threading.Lock()
        self._pause: tuple[float, LLMError] | None = None
        self._usual_output: dict[type[BaseRequest], float] = {}
        self._told_of_unread = False

    def holds_back(self) -> bool:
        """Whether earlier calls have left a pause or a debt, which a new gate would forget."""
        pause = self._pause
        with self._lock:
            return max(pause[0] if pause else 0, self._pace.paid_off_at) > time.monotonic()

    async def enter(self, request: BaseRequest) -> Ticket:
        ticket = Ticket(request)
        await self._queue.wait(lambda: self._try_to_enter(ticket), lambda: self._fail_over(request))
        return ticket

    def leave(self, ticket: Ticket) -> None:
        # Without the lock, since the garbage collector may get here while it is held.
        self._slots.taken.discard(ticket.slot)
        self._queue.wake_front()

    def settle(self, ticket: Ticket, usage: Usage | None) -> None:
        """Replace the estimate with the server's count, if it gave one."""
        if usage:
            usual = self._usual_output.get(type(ticket.request), usage.output_tokens)
            self._usual_output[type(ticket.request)] = 0.9 * usual + 0.1 * usage.output_tokens
            self.amend(ticket, requests=1, tokens=usage.input_tokens + usage.output_tokens)

    def amend(self, ticket: Ticket, *, requests: int, tokens: int) -> None:
        """Charge this much, instead of the one request and the tokens that were reserved."""
        route = ticket.request.route
        policy = self._policy(route)
        with self._lock:
            self._pace.charge(policy, requests - 1, tokens - ticket.tokens)
        more = policy.seconds_for(requests, tokens) - policy.seconds_for(1, ticket.tokens)
        if ticket.shared and more:
            ticket.shared.amend(self._name, more)

    def pause(self, request: BaseRequest, error: LLMError, seconds: float) -> None:
        """Hold everyone, unless the caller would not wait that long. Then each gets its answer."""
        route, now = request.route, time.monotonic()
        until, earlier = now + seconds, self._pause
        if until > (request.deadline or now + _LONGEST_PAUSE) or (earlier and earlier[0] > until):
            return
        cause = copy.copy(error)  # without the traceback, which holds the whole request
        cause.destination = error.destination
        self._pause = until, cause
        self._queue.wake_all()
        message = f"Route {route.name!r} is paused for {seconds:.1f} s, as its server asked."
        self._host.record("paused", message, route=route.name, delay=seconds)

    def _policy(self, route: Route) -> LimitPolicy:
        live = self._host.generation.routes.get(route.name, route)
        return live.settings.plugin_key("limits") or LimitPolicy()

    async def _fail_over(self, request: BaseRequest) -> None:
        """A caller does not sit out a pause with another model to go to, or past its deadline."""
        left = await self._rest_of_pause()
        too_long = request.deadline is not None and time.monotonic() + left > request.deadline
        if left and request.route.settings.endpoints and request.route.position is not None:
            met = request.context.setdefault(_PausesMet, _PausesMet())
            if self._name not in met:
                met.add(self._name)
                raise RouteMoved  # Its pool may have an endpoint that is not paused.
        if left and (request.has_fallback or too_long):
            raise LLMError(
                f"Route {request.route.name!r} is paused for another {left:.1f} s, as its server "
                "asked. Nothing was sent.",
                code="rate_limit",
                retry_after=left,
                retryable=False,
            )

    async def _try_to_enter(self, ticket: Ticket) -> float:
        route = ticket.request.route
        if self._host.has_moved(route):
            raise RouteMoved  # the kernel would say so too, but only after a wait for nothing
        if wait := await self._rest_of_pause():
            return wait
        policy = self._policy(route)
        ticket.tokens = self._expected_tokens(ticket) if policy.tokens_per_minute else 0
        if policy.redis_url and (seconds := policy.seconds_for(1, ticket.tokens)):
            with self._lock:
                wait = self._local_wait(policy)
            ticket.shared = self._shared.at(policy.redis_url)
            if wait := wait or await ticket.shared.book(self._name, seconds, SLACK):
                return wait
        self._tell_of_unread(route)
        with self._lock:
            if not (wait := self._local_wait(policy)):
                self._slots.taken.add(ticket.slot)
                self._pace.charge(policy, 1, ticket.tokens)
        return wait

    def _local_wait(self, policy: LimitPolicy) -> float:
        return HEARTBEAT if self._slots.are_full(policy.concurrency) else self._pace.wait(policy)

    async def _rest_of_pause(self) -> float:
        while pause := self._pause:
            until, cause = pause
            left = until - time.monotonic()
            if left > 0 and not await self._host.wait_for_move(cause, 0):
                return left
            if self._pause is pause:
                self._pause = None
        return 0

    def _expected_tokens(self, ticket: Ticket) -> int:
        usual = self._usual_output.get(type(ticket.request))
        if not isinstance(ticket.request, Request):
            return ticket.input_tokens + round(usual or 0)
        # Not max_tokens itself: that defaults to the model's limit, often over a minute's worth.
        output = _FIRST_GUESS if usual is None else round(usual)
        return ticket.input_tokens + min(output, ticket.request.params.max_tokens or output)

    def _tell_of_unread(self, route: Route) -> None:
        if self._slots.unread and not self._told_of_unread:
            self._told_of_unread = True
            message = (
                f"A stream on route {route.name!r} has not been read for {UNREAD_AFTER:.0f} s, so "
                "it does not count towards `concurrency`. Read streams promptly, or close them."
            )
            self._host.record("unread_stream", message, level=logging.WARNING, route=route.name)
