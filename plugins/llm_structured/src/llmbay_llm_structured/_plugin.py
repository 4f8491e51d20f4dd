"""The middleware that asks the model to correct output which did not fit `output=`.

Only a finished answer that failed its check is repaired. A cut reply, a refusal and a schema
that the server rejects pass through as the errors they are: asking again cannot cure them.
"""

from collections.abc import AsyncIterator

from pydantic import Field

from llmbay import (
    Event,
    Host,
    LLMError,
    Message,
    Middleware,
    Next,
    Reply,
    Request,
    Section,
    Settings,
    Tries,
    Usage,
    hookimpl,
)


class StructuredSettings(Settings):
    max_repairs: int = Field(default=2, ge=0)
    """How often an answer that fails its check goes back to the model. 0 turns that off."""


class Structured:
    """The plugin that has a model repair an answer that does not fit `output=`."""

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
            return _Repairs(self._host, settings.max_repairs).run(request, call_next)

        return [Middleware("structured", run, phase="repair")] if settings.max_repairs else []


class _Repairs(Tries):
    amends = True

    def __init__(self, host: Host, most: int) -> None:
        self._host, self._most = host, most
        self._rejected: list[Reply] = []
        self._exchange: tuple[Message, ...] = ()

    async def prepare(self, request: Request) -> Request:
        return request.replace(
            messages=(*request.messages, *self._exchange),
            appended=request.appended + len(self._exchange),
        )

    async def recover(self, error: LLMError) -> bool:
        if error.code != "invalid_output" or not error.reply or len(self._rejected) == self._most:
            error.reply = error.reply and self.amend(error.reply)
            return False
        self._rejected.append(error.reply)
        complaint = Message.user(f"{error}\nAnswer again with the whole corrected JSON.")
        self._exchange += (error.reply.message, complaint)
        # The complaint quotes the model's output, which does not belong in logs.
        number = len(self._rejected)
        message = f"Repair {number} of output from {error.model}."
        self._host.record("repair", message, model=error.model, number=number)
        return True

    def amend(self, reply: Reply) -> Reply:
        return _with_usage_of(self._rejected, reply) if self._rejected else reply


def _with_usage_of(rejected: list[Reply], reply: Reply) -> Reply:
    """`reply`, with the usage of every attempt that reached a model; None if one gave none."""
    attempts = [*rejected, reply]
    sent = [attempt for attempt in attempts if not attempt.cached]
    total: Usage | None = Usage(0, 0)
    for attempt in sent or attempts:  # a replay of them all shows the usage that was recorded
        total = total and attempt.usage and total + attempt.usage
    return reply.replace(usage=total, cached=not sent)
