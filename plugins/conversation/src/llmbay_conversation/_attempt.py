"""Run one call.

Its start is in the journal before its function runs, and its result as soon as that returns. A
call with a start and no result may or may not have had its effect.
"""

import asyncio
import contextvars
import inspect
import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from functools import partial

from llmbay import LLMError, Text, ToolError, start_thread

from ._approval import ApprovalNeeded
from ._entries import CallEnded, CallStarted
from ._errors import JournalError, SpendingCapReached
from ._functions import Runnable
from ._history import OpenCalls
from ._journal import Journal, NestedJournal
from ._results import content_of, content_of_error, ended

TakeTurn = Callable[[str, Journal], Awaitable[str]]

_log = logging.getLogger("llmbay.conversation")


class Attempt:
    """`take_turn` stands in for the function where the tool is a conversation."""

    def __init__(
        self,
        journal: Journal,
        calls: OpenCalls,
        position: int,
        runnable: Runnable,
        values: Mapping[str, object],
        take_turn: TakeTurn | None,
    ) -> None:
        self._journal, self._calls, self._position = journal, calls, position
        self._call = calls.calls[position]
        self._runnable, self._values, self._take_turn = runnable, values, take_turn
        self._key = calls.started.get(position) or os.urandom(16).hex()
        self._error: BaseException | None = None
        self._thread: Future[object] | None = None
        self.ran_out_of_time = False
        """Nobody waits for the tool any more, and it may still be at work."""

    async def run(self, slots: asyncio.Semaphore) -> BaseException | None:
        """Journal the start and the result, and return what the tool raised."""
        journal, calls, position = self._journal, self._calls, self._position
        async with slots:
            await journal.append(CallStarted(calls.step, position, self._call.name, self._key))
            if (seconds := self._runnable.tool.timeout) is None:
                result = await self._result()
            else:
                result = await self._result_within(seconds)
            if result:
                await journal.append(result)
        return self._error

    async def _result_within(self, seconds: float) -> CallEnded | None:
        try:
            async with asyncio.timeout(seconds) as limit:
                return await self._result()
        except TimeoutError:
            if not limit.expired():
                raise
        text = f"The tool gave no result within its time limit of {seconds:g} s."
        self._error, self.ran_out_of_time = TimeoutError(text), True
        if self._thread:
            self._journal.overdue[self._call.name] = self._thread
        _log.warning("%s: %s", self._call.name, text)
        advice = "It may have taken effect, or may yet, so check before you repeat it."
        return ended(self._calls, self._position, (Text(f"{text} {advice}"),), is_error=True)

    async def _result(self) -> CallEnded | None:
        """The entry for the result, or None if the tool's own thread has written it."""
        if self._take_turn:
            return self._entry(await self._delegated(self._take_turn))
        if self._runnable.is_async:
            value = self._invoke()
        else:
            work = partial(self._invoke_and_write, self._journal.writer_for_this_turn())
            in_context = partial(contextvars.copy_context().run, work)
            # Unlike with `asyncio.to_thread`, a call that hangs keeps no loop or program alive.
            self._thread = start_thread(in_context, "llmbay-tool", may_be_green=True)
            if (value := await asyncio.wrap_future(self._thread)) is None:
                return None
        return self._entry(await _outcome(value) if inspect.isawaitable(value) else value)

    async def _delegated(self, take_turn: TakeTurn) -> object:
        journal = NestedJournal(self._journal, self._calls, self._position)
        try:
            return await take_turn(self._call.arguments["prompt"], journal)
        except ApprovalNeeded, JournalError, SpendingCapReached:
            raise
        except LLMError as error:
            failure = ToolError(
                f"The task stopped before its end ({error.code}). A part of it may have been "
                "done, so check before you repeat it."
            )
            failure.__cause__ = error
            return failure

    def _invoke(self) -> object:
        runnable = self._runnable
        try:
            hidden = runnable.hidden_arguments(self._values, self._key)
            return runnable.function(**runnable.tool.bind(self._call) | hidden)
        except (Exception, SystemExit) as error:
            return error

    def _invoke_and_write(self, write: Callable[[CallEnded], None]) -> Awaitable[object] | None:
        if inspect.isawaitable(value := self._invoke()):
            return value
        write(self._entry(value))  # on the tool's own thread: the turn may have been interrupted
        return None

    def _entry(self, value: object) -> CallEnded:
        if not isinstance(value, BaseException):
            try:
                return ended(self._calls, self._position, content_of(value), is_error=False)
            except ToolError as error:
                value = error
        self._error = value
        if isinstance(value, ToolError) and isinstance(value, TimeoutError):
            self.ran_out_of_time = True  # by a limit of the tool's own, as an MCP server has
        foreseen = isinstance(value, ToolError) and not value.__cause__
        level = logging.INFO if foreseen else logging.WARNING
        _log.log(level, "The tool %s failed.", self._call.name, exc_info=value)
        return ended(self._calls, self._position, content_of_error(value), is_error=True)


async def _outcome(pending: Awaitable[object]) -> object:
    try:
        return await pending
    except (Exception, SystemExit) as error:
        return error
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        return error  # something that the tool waited for was cancelled, and not the turn
