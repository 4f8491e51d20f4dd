"""The middleware that asks the model to correct output which did not fit `output=`.

Only a finished answer that failed its check is repaired. A cut reply, a refusal and a schema
that the server rejects pass through as the errors they are: asking again cannot cure them.
"""

from __future__ import annotations

from collections.abc import AsyncIterator

from pydantic import Field

from llmbay import (
    Done,
    Event,
    FailedAttempt,
    Host,
    LLMError,
    Message,
    Middleware,
    Next,
    Reply,
    Request,
    Restart,
    Section,
    Settings,
    Usage,
    hookimpl,
)


class StructuredSettings(Settings):
    max_repairs: int = Field(default=2, ge=0)


class Structured:
    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("structured", StructuredSettings)

    @hookimpl
    def llmbay_lifespan(self, host: Host) -> None:
        self._host = host

    @hookimpl
    def llmbay_middleware(self, settings: StructuredSettings) -> list[Middleware]:
        def run(request: Request, call_next: Next) -> AsyncIterator[Event]:
            if request.output is None or not request.restartable:
                return call_next(request)
            return self._repair(request, call_next, settings.max_repairs)

        repair = Middleware("structured", run, inside=["telemetry", "router"], outside=["retry"])
        return [repair] if settings.max_repairs else []

    async def _repair(self, request: Request, call_next: Next, most: int) -> AsyncIterator[Event]:
        rejected: list[Reply] = []
        failures: tuple[FailedAttempt, ...] = ()
        while True:
            try:
                async for event in call_next(request):
                    if rejected and type(event) is Done:
                        attempts = failures + event.reply.failed_attempts
                        reply = _with_usage_of(rejected, event.reply)
                        event = Done(reply.replace(failed_attempts=attempts))
                    yield event
                return
            except LLMError as error:
                error.failed_attempts = failures + error.failed_attempts
                if error.code != "invalid_output" or not error.reply or len(rejected) == most:
                    if rejected and error.reply:
                        error.reply = _with_usage_of(rejected, error.reply)
                    raise
                rejected.append(error.reply)
                failures = (*error.failed_attempts, FailedAttempt.of(error))
                complaint = Message.user(f"{error}\nAnswer again with the whole corrected JSON.")
                request = request.replace(
                    messages=(*request.messages, error.reply.message, complaint),
                    appended=request.appended + 2,
                )
            # The complaint quotes the model's output, which does not belong in logs.
            self._host.record(
                "repair",
                f"Repair {len(rejected)} of output from {request.model}.",
                model=request.model,
                number=len(rejected),
            )
            yield Restart(failures[-1])


def _with_usage_of(rejected: list[Reply], reply: Reply) -> Reply:
    """`reply`, with the usage of every attempt that reached a model; None if one gave none."""
    attempts = [*rejected, reply]
    sent = [attempt for attempt in attempts if not attempt.cached]
    total: Usage | None = Usage(0, 0)
    for attempt in sent or attempts:  # a replay of them all shows the usage that was recorded
        total = total and attempt.usage and total + attempt.usage
    return reply.replace(usage=total, cached=not sent)
