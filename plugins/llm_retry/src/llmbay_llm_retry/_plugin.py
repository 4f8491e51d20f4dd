"""The middleware: classify, record, wait, and try again."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator
from functools import partial

from llmbay import (
    Delta,
    Done,
    Event,
    FailedAttempt,
    Host,
    LLMError,
    Middleware,
    Next,
    Relay,
    Request,
    Restart,
    Section,
    hookimpl,
)

from ._ledger import Ledger, Retried
from ._policy import RetryPolicy

_MOST_LISTED = 100  # failed attempts; unlimited retries must not grow without bound


class Retry:
    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("retry", RetryPolicy, route_keys={"retry": RetryPolicy})

    @hookimpl
    def llmbay_lifespan(self, host: Host) -> None:
        self._host = host

    @hookimpl
    def llmbay_middleware(self) -> list[Middleware]:
        return [Middleware("retry", partial(Relay, self._run), inside=["router", "structured"])]

    async def _run(
        self, relay: Relay, request: Request, call_next: Next
    ) -> AsyncGenerator[Event, None]:
        ledger: Ledger | None = request.context.get(Ledger)
        if ledger is None:
            ledger = Ledger()
        elif earlier := await ledger.latest(self._policy(request)[1]):
            # A process that died while waiting still owes the rest of that wait.
            await asyncio.sleep(earlier.resume_at - time.time())
        failures: tuple[FailedAttempt, ...] = ()
        while True:
            delivered = False
            try:
                events = call_next(request)
                async for event in events:
                    if not delivered and isinstance(event, Delta):
                        delivered = True
                        if not (request.restartable or failures):  # nothing to retry or to list
                            relay.hand_over(events)
                    elif failures and type(event) is Done:
                        event = Done(event.reply.replace(failed_attempts=failures))
                    yield event
                return
            except LLMError as error:
                error.failed_attempts = failures
                if not error.retryable or (delivered and not request.restartable):
                    raise
                if (delay := await self._spend(request, error, ledger)) is None:
                    raise
                failures = (*failures, FailedAttempt.of(error))[-_MOST_LISTED:]
                if delivered:
                    yield Restart(failures[-1])
                await self._host.wait_for_move(error, delay)

    def _policy(self, request: Request) -> tuple[RetryPolicy, str]:
        generation = self._host.generation
        route = generation.route(request.model)
        general: RetryPolicy = generation.section("retry") or RetryPolicy()
        policy = general.updated(route.settings.plugin_key("retry"))
        return policy, policy.budget(route.name)

    async def _spend(self, request: Request, error: LLMError, ledger: Ledger) -> float | None:
        """Take one retry from the budget and return how long to wait, or None if it is used up."""
        policy, budget = self._policy(request)
        now, latest = time.time(), await ledger.latest(budget)
        number, began = (latest.number + 1, latest.first_failed_at) if latest else (1, now)
        delay = error.retry_after or policy.backoff(number)  # a hint of zero must not mean a flood
        if policy.max_retries is not None and number > policy.max_retries:
            return None
        if policy.deadline is not None and now + delay > began + policy.deadline:
            return None
        # Record before sleeping: a process killed during the wait must come back with this
        # retry already spent, or a crash loop would retry for ever.
        await ledger.append(Retried(budget, number, began, now + delay, error.code, str(error)))
        self._host.record(
            "retry",
            f"Retry {number} of {request.model} in {delay:.1f} s: {error}",
            model=request.model,
            number=number,
            delay=delay,
            code=error.code,
            status=error.status,
        )
        return delay
