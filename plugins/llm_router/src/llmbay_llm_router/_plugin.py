"""The middleware: choose, record why, and move down the list only when a model is unavailable."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Container, Mapping

import msgspec

from llmbay import (
    Event,
    Host,
    LLMError,
    Middleware,
    Next,
    Record,
    Reply,
    Request,
    Route,
    Section,
    Tries,
    hookimpl,
)
from llmbay_llm_pools import WatchHealth, why_passed_over

from ._choice import Candidate, NeedsCounting, in_order_of_trying, judge
from ._settings import PREFIX, RouterSettings

# A wrong or missing key is not among them: moving on would hide it and send the data elsewhere.
_UNAVAILABLE = {
    *("connection", "timeout", "server", "rate_limit", "quota"),
    *("truncated", "empty_response"),
}


class OnRoute(msgspec.Struct, frozen=True):
    """Pass it in `context=[...]` to get each choice of that call before the model is asked."""

    notify: Callable[[Record], object]


class Router:
    """The plugin that chooses among a task's models."""

    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("router", RouterSettings)

    @hookimpl
    def llmbay_lifespan(self, host: Host) -> None:
        self._host = host

    @hookimpl
    def llmbay_aliases(self, settings: RouterSettings) -> dict[str, tuple[str, ...]]:
        return {PREFIX + name: task.models for name, task in settings.tasks.items()}

    @hookimpl
    def llmbay_middleware(
        self, settings: RouterSettings, routes: Mapping[str, Route]
    ) -> list[Middleware]:
        def run(request: Request, call_next: Next) -> AsyncIterator[Event]:
            if request.model.startswith(PREFIX) and (
                request.model_id in settings.tasks or "task" not in routes
            ):
                return _Failover(self._host, request).run(request, call_next)
            return call_next(request)

        return [Middleware("router", run, phase="route")]


class _Failover(Tries):
    amends = True

    def __init__(self, host: Host, request: Request) -> None:
        self._host, self._request = host, request
        self._candidates: list[Candidate] = []
        self._failed: dict[str, LLMError] = {}
        self._records: list[Record] = []
        self._down: dict[str, str] = {}

    async def prepare(self, request: Request) -> Request:
        candidates = self._candidates = self._candidates or await self._judge(request)
        self._down = {
            candidate.model: why
            for candidate in candidates
            if (why := why_passed_over(self._host, request.replace(model=candidate.model)))
        }
        # A model that is down is still tried once no other is left.
        well = _next(candidates, {*self._failed, *self._down})
        if (chosen := well or _next(candidates, self._failed)) is None:
            raise LLMError(
                f"No model of {request.model} can take this request: "
                f"{'; '.join(map(str, candidates))}. Nothing was sent. Add a model to the task, "
                "or state what a model can do under its route's `models:`.",
                code="unsupported",
            )
        self._model = chosen.model
        self._records.append(self._record(request.model, chosen, candidates, self._failed))
        if on_route := request.context.get(OnRoute):
            on_route.notify(self._records[-1])
        ruled_out = {*self._failed, chosen.model, *(self._down if well else ())}
        has_fallback = _next(candidates, ruled_out) is not None
        if len(candidates) > 1:
            request.context[WatchHealth] = WatchHealth()
        return request.replace(model=chosen.model, has_fallback=has_fallback)

    async def recover(self, error: LLMError) -> bool:
        # An error with a reply means that the model did answer.
        if error.code not in _UNAVAILABLE or error.reply:
            return False
        self._failed[self._model] = error
        # Judged afresh, since the retries took time and the list may have been mended.
        self._candidates = await self._judge(self._request)
        return _next(self._candidates, self._failed) is not None

    def amend(self, reply: Reply) -> Reply:
        return reply.replace(records=(*self._records, *reply.records))

    async def _judge(self, request: Request) -> list[Candidate]:
        try:
            return judge(self._host, request, may_block=False)
        except NeedsCounting:
            return await asyncio.to_thread(judge, self._host, request, may_block=True)

    def _record(
        self, task: str, chosen: Candidate, candidates: list[Candidate], failed: dict[str, LLMError]
    ) -> Record:
        passed = [c for c in candidates[: candidates.index(chosen)] if c.model not in failed]
        failures = [f"{model} failed ({error.code})" for model, error in failed.items()]
        down = {c.model: self._down[c.model] for c in passed if c.usable and c.model in self._down}
        failures += [f"{model} is passed over ({why})" for model, why in down.items()]
        passed = [candidate for candidate in passed if candidate.model not in down]
        reason = "; ".join([*failures, *map(str, passed), str(chosen)])
        return self._host.record(
            "route",
            f"{task} goes to {chosen.model}: {reason}.",
            level=logging.WARNING if failed else logging.INFO,
            task=task,
            model=chosen.model,
            reason=reason,
            lacking={candidate.model: list(candidate.lacks) for candidate in passed},
            passed_over=down,
            failed={model: error.code for model, error in failed.items()},
        )


def _next(candidates: list[Candidate], tried: Container[str]) -> Candidate | None:
    ranked = in_order_of_trying(candidates)
    return next((c for c in ranked if c.usable and c.model not in tried), None)
