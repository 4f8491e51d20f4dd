"""The middleware: choose, record why, and move down the list only when a model is unavailable."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Container, Mapping

import msgspec

from llmbay import (
    Delta,
    Done,
    Event,
    FailedAttempt,
    Host,
    LLMError,
    Middleware,
    Next,
    Record,
    Request,
    Restart,
    Route,
    Section,
    hookimpl,
)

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
                return self._route(request, call_next)
            return call_next(request)

        return [Middleware("router", run, inside=["telemetry"], outside=["structured", "retry"])]

    async def _route(self, request: Request, call_next: Next) -> AsyncIterator[Event]:
        failed: dict[str, LLMError] = {}
        attempts: tuple[FailedAttempt, ...] = ()
        records: list[Record] = []
        candidates = await self._judge(request)
        if (chosen := _next(candidates, failed)) is None:
            raise LLMError(
                f"No model of {request.model} can take this request: "
                f"{'; '.join(map(str, candidates))}. Nothing was sent. Add a model to the task, "
                "or state what a model can do under its route's `models:`.",
                code="unsupported",
            )
        while True:
            records.append(self._record(request.model, chosen, candidates, failed))
            if on_route := request.context.get(OnRoute):
                on_route.notify(records[-1])
            has_fallback = _next(candidates, {*failed, chosen.model}) is not None
            routed, delivered = (
                request.replace(model=chosen.model, has_fallback=has_fallback),
                False,
            )
            try:
                async for event in call_next(routed):
                    if isinstance(event, Delta):
                        delivered = True
                    elif type(event) is Done:
                        reply = event.reply.replace(
                            records=(*records, *event.reply.records),
                            failed_attempts=attempts + event.reply.failed_attempts,
                        )
                        event = Done(reply)
                    yield event
                return
            except LLMError as error:
                error.failed_attempts = attempts + error.failed_attempts
                # An error with a reply means that the model did answer.
                if error.code not in _UNAVAILABLE or error.reply:
                    raise
                if delivered and not request.restartable:
                    raise
                failed[chosen.model] = error
                # Judged afresh, since the retries took time and the list may have been mended.
                candidates = await self._judge(request)
                if (chosen := _next(candidates, failed)) is None:
                    raise
                attempts = (*error.failed_attempts, FailedAttempt.of(error))
            if delivered:
                yield Restart(attempts[-1])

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
        reason = "; ".join([*failures, *map(str, passed), str(chosen)])
        return self._host.record(
            "route",
            f"{task} goes to {chosen.model}: {reason}.",
            level=logging.WARNING if failed else logging.INFO,
            task=task,
            model=chosen.model,
            reason=reason,
            lacking={candidate.model: list(candidate.lacks) for candidate in passed},
            failed={model: error.code for model, error in failed.items()},
        )


def _next(candidates: list[Candidate], tried: Container[str]) -> Candidate | None:
    ranked = in_order_of_trying(candidates)
    return next((c for c in ranked if c.usable and c.model not in tried), None)
