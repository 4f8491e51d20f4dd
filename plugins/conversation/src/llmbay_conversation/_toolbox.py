"""Run the calls of one reply, side by side and never twice.

A call's start is in the journal before its function runs, and its result as soon as that returns.
A call with a start and no result may or may not have had its effect.
"""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from functools import partial
from typing import Any, TypeVar

import pydantic_core

from llmbay import (
    Document,
    Event,
    Image,
    LLMError,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    on_callers_thread,
    start_thread,
)

from ._entries import CallEnded, CallStarted
from ._events import ToolFinished, ToolStarted
from ._history import OpenCalls
from ._journal import Journal

A = TypeVar("A")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Approve = Callable[[ToolCall], bool | str | Awaitable[bool | str]]

_KEY = "idempotency_key"
_MOST_AT_ONCE = 32
_UNKNOWN = (
    "The outcome is unknown: this call started, and was interrupted before it gave a result. "
    "It may or may not have taken effect, so check before you repeat it."
)


def idempotent(function: F) -> F:
    """Declare that a tool is safe to run again, with the same key, if it was interrupted."""
    vars(getattr(function, "__func__", function))["llmbay_idempotent"] = True
    return function


async def called(callback: Callable[[A], T | Awaitable[T]], argument: A) -> T:
    """What a callback returns, be it sync or async. A sync one may block, as on a person."""
    value = await on_callers_thread(callback, argument)
    return await value if inspect.isawaitable(value) else value


def given_up(calls: OpenCalls) -> list[CallEnded]:
    """Results for the calls that a new prompt overtakes. The user may be saying stop."""
    not_run = "This call was not run: the turn was interrupted before it."
    return [
        _ended(calls, position, _UNKNOWN if position in calls.started else not_run, is_error=True)
        for position in range(len(calls.calls))
        if position not in calls.results
    ]


class Toolbox:
    def __init__(self, journal: Journal, tools: Iterable[Tool], approve: Approve | None):
        self.tools = tuple(map(_runnable, tools))
        self._by_name = {tool.name: tool for tool in self.tools}
        self._journal, self._approve = journal, approve

    async def run(self, calls: OpenCalls) -> AsyncGenerator[Event, None]:
        """Give every call a result. No tool runs until every approval has been answered."""
        waiting = [p for p in range(len(calls.calls)) if p not in calls.results]
        cleared = []
        for position in waiting:
            obstacle = await self._obstacle(calls.calls[position], position in calls.started)
            if obstacle is None:
                cleared.append(position)
            else:
                text = _UNKNOWN if position in calls.started else obstacle
                self._journal.append(_ended(calls, position, text, is_error=True))
        for position in cleared:
            yield ToolStarted(calls.calls[position])
        slots = asyncio.Semaphore(_MOST_AT_ONCE)
        running = {p: asyncio.create_task(self._run_one(calls, p, slots)) for p in cleared}
        try:
            for position in waiting:
                if position in running:
                    await running[position]
                yield ToolFinished(calls.calls[position], calls.results[position])
        finally:
            for task in running.values():
                task.cancel()
            await asyncio.gather(*running.values(), return_exceptions=True)

    async def _obstacle(self, call: ToolCall, has_started: bool) -> str | None:
        """Why the call is not to run, in words for the model."""
        if call.error:
            return call.error.message
        # A resumed conversation may have other tools than the one that took the call.
        if (tool := self._by_name.get(call.name)) is None:
            return f"The tool {call.name!r} is no longer available."
        if has_started and not getattr(tool.function, "llmbay_idempotent", False):
            return _UNKNOWN
        verdict = await called(self._approve, call) if self._approve else True
        if verdict is True:
            return None
        return f"The user declined this call. {verdict if isinstance(verdict, str) else ''}".strip()

    async def _run_one(self, calls: OpenCalls, position: int, slots: asyncio.Semaphore) -> None:
        call = calls.calls[position]
        tool, key = self._by_name[call.name], calls.started.get(position) or os.urandom(16).hex()
        function = tool.function
        assert function

        def finish(value: object) -> None:
            failed = isinstance(value, BaseException)
            self._journal.append(_ended(calls, position, value, is_error=failed))

        def invoke() -> Awaitable[object] | None:
            try:
                value = function(**tool.bind(call), **({_KEY: key} if _takes_key(function) else {}))
            except (Exception, SystemExit) as error:
                value = error
            if inspect.isawaitable(value):
                return value
            finish(value)  # on the tool's own thread: the turn may have been interrupted
            return None

        async with slots:
            self._journal.append(CallStarted(calls.step, position, call.name, key))
            is_async = inspect.iscoroutinefunction(function)
            if (pending := invoke() if is_async else await _in_thread(invoke)) is not None:
                finish(await _outcome(pending))


def _runnable(tool: Tool) -> Tool:
    if tool.function is None:
        raise LLMError(
            f"The tool {tool.name!r} has no function for the conversation to run. Pass a typed "
            "function, or set tool.function.",
            code="invalid_request",
        )
    if inspect.isgeneratorfunction(tool.function) or inspect.isasyncgenfunction(tool.function):
        raise LLMError(
            f"The tool {tool.name!r} is a generator, which a call would not run. Return a list.",
            code="invalid_request",
        )
    if _takes_key(tool.function) and _KEY in tool.parameters.get("properties", ()):
        shown = tool.parameters["properties"].keys() - {_KEY}
        return Tool.from_function(
            tool.function,
            name=tool.name,
            description=tool.description,
            strict=tool.strict,
            hide=inspect.signature(tool.function).parameters.keys() - shown,
        )
    return tool


def _takes_key(function: Callable[..., Any]) -> bool:
    return _KEY in inspect.signature(function).parameters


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


async def _in_thread(work: Callable[[], T]) -> T:
    """Unlike `asyncio.to_thread`, a call that hangs keeps neither a loop nor a program alive."""
    in_context = partial(contextvars.copy_context().run, work)
    return await asyncio.wrap_future(start_thread(in_context, "llmbay-tool", may_be_green=True))


def _ended(calls: OpenCalls, position: int, value: object, *, is_error: bool) -> CallEnded:
    call = calls.calls[position]
    return CallEnded(calls.step, position, call.name, ToolResult(call.id, _blocks(value), is_error))


def _blocks(value: object) -> tuple[Text | Image | Document, ...]:
    """What a tool returned or raised, as the content of its result."""
    if isinstance(value, BaseException):
        return (Text(f"{type(value).__name__}: {value}"),)
    if value is None or isinstance(value, str):
        return (Text(value or "(no output)"),)  # some servers refuse an empty result
    parts = value if isinstance(value, (list, tuple)) else [value]
    if any(isinstance(part, (Text, Image, Document)) for part in parts):
        return tuple(p if isinstance(p, (Text, Image, Document)) else _blocks(p)[0] for p in parts)
    try:
        return (Text(pydantic_core.to_json(value, fallback=str).decode()),)
    except pydantic_core.PydanticSerializationError:  # the tool has run, so it must have a result
        return (Text(repr(value)),)
