"""The middleware: classify, record, wait, and try again."""

import asyncio
import math
import time
from typing import Annotated

from llmbay import (
    ANSWER_NEUTRAL,
    BaseRequest,
    Host,
    LLMError,
    Middleware,
    Next,
    Relay,
    Section,
    Tries,
    hookimpl,
)

from ._ledger import Ledger, Retried
from ._policy import RetryPolicy


class Retry:
    """The plugin that tries a call again after a failure that may pass."""

    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("retry", RetryPolicy, {"retry": Annotated[RetryPolicy, ANSWER_NEUTRAL]})

    @hookimpl
    def llmbay_lifespan(self, host: Host) -> None:
        self._host = host

    @hookimpl
    def llmbay_middleware(self) -> list[Middleware]:
        return [Middleware("retry", self._run, phase="retry", operations=["*"])]

    def _run(self, request: BaseRequest, call_next: Next) -> Relay:
        return _Retries(self._host, request).run(request, call_next)


class _Retries(Tries):
    def __init__(self, host: Host, request: BaseRequest) -> None:
        self._host, self._request = host, request
        self._ledger: Ledger | None = request.context.get(Ledger)
        self._wait: tuple[LLMError, float] | None = None

    async def prepare(self, request: BaseRequest) -> BaseRequest:
        if self._wait:
            await self._host.wait_for_move(*self._wait)
        elif self._ledger is not None and (earlier := await self._ledger.latest(self._budget())):
            # A process that died while waiting still owes the rest of that wait.
            await asyncio.sleep(earlier.resume_at - time.time())
        seconds = self._policy().deadline
        deadline = math.inf if seconds is None else time.monotonic() + seconds
        return request.replace(deadline=min(deadline, request.deadline or math.inf))

    async def recover(self, error: LLMError) -> bool:
        """Take one retry from the budget, unless that is used up."""
        is_busy = error.code == "rate_limit" and self._request.has_fallback
        if not error.has_alternative and (is_busy or not error.retryable):
            return False
        ledger = self._ledger = Ledger() if self._ledger is None else self._ledger
        request, policy, budget = self._request, self._policy(), self._budget()
        now, latest = time.time(), await ledger.latest(budget)
        number, began = (latest.number + 1, latest.first_failed_at) if latest else (1, now)
        delay = error.retry_after or policy.backoff(number)  # a hint of zero must not mean a flood
        if error.has_alternative:  # It is set once for each endpoint, and the count still holds.
            delay = 0
        if policy.max_retries is not None and number > policy.max_retries:
            return False
        if policy.deadline is not None and now + delay > began + policy.deadline:
            return False
        if request.deadline is not None and time.monotonic() + delay > request.deadline:
            return False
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
        self._wait = error, delay
        return True

    def _policy(self) -> RetryPolicy:
        generation = self._host.generation
        general: RetryPolicy = generation.section("retry") or RetryPolicy()
        route = generation.routes.get(self._request.model.partition("/")[0])
        return general.updated(route.settings.plugin_key("retry")) if route else general

    def _budget(self) -> str:
        return self._policy().budget(self._request.model.partition("/")[0])
