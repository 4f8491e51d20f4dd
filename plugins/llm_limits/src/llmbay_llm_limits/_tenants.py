"""Hold each tenant's calls to its limits, on whichever routes they go.

This happens before a model or an endpoint is chosen. So a tenant that waits holds nothing that
others need, and a refusal is not retried, failed over or held against a route.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from functools import cached_property

from llmbay import BaseRequest, Done, Event, Host, LLMError, Next
from llmbay_tokens import estimate

from ._queue import Queue
from ._shared import SharedPace, SharedPaces
from ._slots import Slot, Slots
from ._tenant_policy import LimitsSettings, TenantLimits

_WAIT_FOR_A_SLOT = 1.0  # seconds; a guess, since nobody knows when a call will end
_FIRST_SWEEP = 256  # gates


class _Minute:
    """A minute's worth may be used at once, and comes back evenly over a minute."""

    __slots__ = ("_as_of", "_per_minute", "_used")

    def __init__(self) -> None:
        self._used = self._per_minute = 0.0
        self._as_of = time.monotonic()

    def used(self) -> float:
        now = time.monotonic()
        self._used = max(0, self._used - (now - self._as_of) * self._per_minute / 60)
        self._as_of = now
        return self._used

    def wait(self, amount: float, per_minute: float | None) -> float:
        """An amount that is larger than the whole limit goes when nothing is used."""
        used, self._per_minute = self.used(), per_minute or 0
        if not per_minute:
            self._used = 0
            return 0
        return max(0, 60 * (used + min(amount, per_minute) - per_minute) / per_minute)

    def use(self, amount: float) -> None:
        """A negative amount gives back."""
        if self._per_minute:
            self._used = max(0, self.used() + amount)


class _Gate:
    def __init__(self) -> None:
        self.queue, self.slots = Queue(), Slots()
        self.requests, self.tokens = _Minute(), _Minute()
        self.callers: set[Slot] = set()
        """Those that wait, and those in flight."""

    def is_as_new(self) -> bool:
        return not (self.callers or self.requests.used() or self.tokens.used())


class TenantGates:
    """A tenant has a gate only while it has calls, or has used part of its minute."""

    def __init__(self, host: Host, shared: SharedPaces) -> None:
        self.host, self.shared = host, shared
        self._gates: dict[str | None, _Gate] = {}
        self._sweep_at = _FIRST_SWEEP
        # Reentrant, because the garbage collector may end an abandoned stream at any point.
        self.lock = threading.RLock()

    async def limited(self, request: BaseRequest, call_next: Next) -> AsyncIterator[Event]:
        slot = Slot()
        turn = _Turn(self, self._join(request.tenant, slot), slot, request)
        try:
            await turn.take()
            async for event in call_next(request):
                if type(event) is Done:  # whoever reads it may call again before closing this
                    turn.end(call_next)
                slot.with_reader = True
                yield event
                slot.with_reader, slot.silent_since = False, None
        finally:
            turn.end(call_next)

    def _join(self, tenant: str | None, slot: Slot) -> _Gate:
        with self.lock:
            if len(self._gates) >= self._sweep_at:
                self._gates = {key: g for key, g in self._gates.items() if not g.is_as_new()}
                self._sweep_at = max(_FIRST_SWEEP, 2 * len(self._gates))
            gate = self._gates.get(tenant) or self._gates.setdefault(tenant, _Gate())
            gate.callers.add(slot)
        return gate


class _Turn:
    """One call's way through its tenant's gate."""

    def __init__(self, gates: TenantGates, gate: _Gate, slot: Slot, request: BaseRequest) -> None:
        self._host, self._shared, self._lock = gates.host, gates.shared, gates.lock
        self._gate, self._slot, self._request = gate, slot, request
        self._name_in_redis = f"/tenant/{request.tenant}"  # No route's name has a slash.
        self._booking: tuple[SharedPace, float] | None = None
        self._reserved = 0
        self._wait_for_rates = 0.0

    async def take(self) -> None:
        gate, most = self._gate, self._limits().max_wait
        is_first = len(gate.callers) - len(gate.slots.taken) <= 1
        if (is_first or most == 0) and not await self._try_to_enter():
            return
        if most is not None and (most == 0 or self._wait_for_rates > most):
            raise self._refusal()
        try:
            async with asyncio.timeout(most):
                await gate.queue.wait(self._try_to_enter, _never_give_up)
        except TimeoutError:
            raise self._refusal() from None

    def end(self, call_next: Next) -> None:
        """Replace the estimate with what the call was billed for."""
        gate, billed = self._gate, None
        if self._slot in gate.slots.taken:
            billed = sum(
                each.usage.input_tokens + each.usage.output_tokens if each.usage else self._reserved
                for each in call_next.spent
            )
            with self._lock:
                gate.tokens.use(billed - self._reserved)
                gate.slots.taken.discard(self._slot)
            gate.queue.wake_front()
        gate.callers.discard(self._slot)
        if self._booking:
            (pace, booked), self._booking = self._booking, None
            used = 0 if billed is None else self._limits().seconds_for(billed)
            if used != booked:
                pace.amend(self._name_in_redis, used - booked)

    @cached_property
    def _input_tokens(self) -> int:
        return estimate(self._request)

    def _settings(self) -> LimitsSettings:
        return self._host.generation.section("limits") or LimitsSettings()

    def _limits(self) -> TenantLimits:
        return self._settings().limits_of(self._request) or TenantLimits()

    async def _try_to_enter(self) -> float:
        gate, limits, url = self._gate, self._limits(), self._settings().redis_url
        tokens = self._input_tokens if limits.tokens_per_minute else 0
        if url and not self._booking and (seconds := limits.seconds_for(tokens)):
            if wait := self._local_wait(limits, tokens):
                return wait
            pace, slack = self._shared.at(url), max(0, 60 - seconds)
            self._wait_for_rates = await pace.book(self._name_in_redis, seconds, slack)
            if self._wait_for_rates:
                return self._wait_for_rates
            self._booking = pace, seconds
        with self._lock:
            if wait := self._local_wait(limits, tokens):
                return wait
            gate.slots.taken.add(self._slot)
            gate.requests.use(1)
            gate.tokens.use(tokens)
            self._reserved = tokens
        return 0

    def _local_wait(self, limits: TenantLimits, tokens: int) -> float:
        gate = self._gate
        with self._lock:
            self._wait_for_rates = max(
                gate.requests.wait(1, limits.requests_per_minute),
                gate.tokens.wait(tokens, limits.tokens_per_minute),
            )
            if self._wait_for_rates:
                return self._wait_for_rates
            return _WAIT_FOR_A_SLOT if gate.slots.are_full(limits.concurrency) else 0

    def _refusal(self) -> LLMError:
        wait = self._wait_for_rates or _WAIT_FOR_A_SLOT
        limits = self._limits().model_dump(exclude_none=True, exclude={"max_wait"})
        shown = ", ".join(f"{name}: {value:g}" for name, value in limits.items())
        return LLMError(
            f"Tenant {self._request.tenant!r} has reached its limits ({shown}). Nothing was "
            f"sent. Try again in {wait:.1f} s.",
            code="rate_limit",
            retry_after=wait,
        )


async def _never_give_up() -> None:
    """Only `max_wait` and the call's own timeout end a tenant's wait."""
