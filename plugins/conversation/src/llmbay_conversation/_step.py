"""One step: ask the pinned model, and put whatever comes of it in the journal."""

from collections.abc import AsyncGenerator
from typing import Any

from msgspec.structs import replace

from llmbay import (
    AsyncKernel,
    AsyncStream,
    Delta,
    Done,
    Event,
    FailedAttempt,
    LLMError,
    Message,
    Reasoning,
    Reply,
    Request,
    Restart,
    Spent,
    Text,
    valid_unicode,
)
from llmbay_llm_retry import Ledger, Retried
from llmbay_llm_router import OnRoute
from llmbay_tokens import Charge, SummaryStore, charges

from ._entries import Asked, Failed, Replied, RetrySpent, Routed, Summarized
from ._events import StepFinished
from ._history import History
from ._journal import Journal
from ._spending import input_cost
from ._toolbox import Toolbox


class _JournalLedger(Ledger):
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    async def latest(self, budget: str) -> Retried | None:
        return self._journal.history.retries.get(budget)

    async def append(self, retried: Retried) -> None:
        history = self._journal.history
        await self._journal.append(RetrySpent(history.turn, history.step, retried))


class _JournalSummaries(SummaryStore):
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def get(self, key: str) -> str | None:
        return self._journal.history.summaries.get(key)

    async def put(self, key: str, summary: str) -> None:
        await self._journal.append(Summarized(key, summary))


class Step:
    """`options` are those of `kernel.stream`, with the model pinned."""

    def __init__(self, kernel: AsyncKernel, toolbox: Toolbox, options: dict[str, Any]) -> None:
        journal = toolbox.journal
        self._kernel, self._journal, self._toolbox = kernel, journal, toolbox
        history = journal.history
        on_route = OnRoute(lambda choice: journal.append_soon(Routed(history.step, choice)))
        context = [*options["context"], _JournalLedger(journal), _JournalSummaries(journal)]
        self._options: dict[str, Any] = options | {"context": [*context, on_route]}
        messages = history.to_send()
        self._request = Request.build(kernel.host, messages[-1], **self._options).replace(
            messages=messages
        )
        self._number, self._charged = history.step, 0
        self.written = False
        """The current attempt has streamed something."""

    async def ask(self, restart: bool) -> AsyncGenerator[Event]:
        """Deltas, then `StepFinished`."""
        stream = self._kernel.stream(self._request.messages, restart=restart, **self._options)
        await self._begin_attempt()
        try:
            async with stream:
                async for event in stream:
                    if isinstance(event, Delta):
                        self.written = True
                    elif type(event) is Restart:
                        await self._start_over(event.cause, stream.spent)
                    elif type(event) is Done:
                        continue
                    yield event
            _refuse_unfinished(reply := stream.reply)
            names = tuple(self._toolbox.values) if reply.tool_calls else ()
            charged = self._charge(reply.spent)
            replied = Replied(self._number, reply.replace(output=None), charged, names)
        except BaseException as error:
            await self._journal.append(self._failure(error, stream))
            raise
        # In one write, so that no crash leaves a call that needs a yes without its mark.
        marks = self._toolbox.marks_for(self._number, reply.tool_calls)
        await self._journal.append(replied, *marks)
        yield StepFinished(reply)

    async def _begin_attempt(self) -> None:
        request, caps = self._request, self._toolbox.caps
        needed = input_cost(self._kernel, request) if caps else 0.0
        asked = Asked(self._number, request.model, request.params.shown(), needed)

        def if_there_is_room(history: History) -> list[Asked]:
            # Checked within the write, or conversations that overlap would each take the room.
            for cap in caps:
                cap.check(needed)
            return [asked]

        if caps or self._toolbox.streamed:
            await self._journal.aupdate(if_there_is_room)
        else:
            # No cap depends on it and the store has just answered, so the model need not wait.
            self._journal.append_soon(asked)

    async def _start_over(self, cause: FailedAttempt, spent: tuple[Spent, ...]) -> None:
        self.written = False
        failed = Failed(self._number, cause.code, cause.message, charges=self._charge(spent))
        await self._journal.append(failed)
        await self._begin_attempt()

    def _failure(self, error: BaseException, stream: AsyncStream) -> Failed:
        interrupted = not isinstance(error, Exception)
        code = "interrupted" if interrupted else getattr(error, "code", type(error).__name__)
        failed = Failed(self._number, str(code), valid_unicode(str(error)), _marked(stream.partial))
        return replace(failed, charges=self._charge(stream.spent))

    def _charge(self, spent: tuple[Spent, ...]) -> tuple[Charge, ...]:
        """The charges for those of the call's attempts that the journal does not have yet."""
        unwritten, self._charged = spent[self._charged :], len(spent)
        return charges(self._kernel, unwritten)


def _refuse_unfinished(reply: Reply) -> None:
    """Raise for a reply that must not pass as the end of a turn."""
    if reply.finish_reason == "tool_calls" and not reply.tool_calls:
        message = (
            "The model is waiting for a vendor's tool or approval that a conversation cannot "
            "answer. Give it a function instead, or answer it yourself with kernel.complete."
        )
        error = LLMError(message, code="unsupported")
    elif reply.whole:
        return
    elif reply.finish_reason != "length":
        message = f"The model gave no answer ({reply.finish_reason}): {reply.text[:300]!r}"
        error = LLMError(message, code="content_filter")
    elif reply.tool_calls:
        return  # each is marked as incomplete, and the model can act on that
    else:
        message = "The answer was cut off by the token limit. Raise max_tokens, or ask for less."
        error = LLMError(message, code="truncated", retryable=False)
    error.model, error.reply, error.request_id = reply.model, reply, reply.request_id
    error.partial, error.spent = _marked(reply.message), reply.spent
    raise error


def _marked(message: Message) -> Message | None:
    blocks = tuple(block for block in message.blocks if isinstance(block, (Text, Reasoning)))
    return replace(message, blocks=blocks, interrupted=True) if blocks else None
