"""The two fronts of a conversation. They differ only in how a caller waits for a turn."""

from __future__ import annotations

import math
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

import msgspec

from llmbay import AsyncKernel, Input, Kernel, LLMError, Message, Reply, Request, ToolLike, to_tools
from llmbay_tokens import total_cost

from ._entries import Entry, Failed, Replied, Selected, Undone, encode
from ._journal import Journal
from ._journal_file import FileJournal, names_in
from ._loop import Loop, System
from ._toolbox import Approve, Toolbox
from ._totals import Totals
from ._turn import AsyncTurn, Turn

K = TypeVar("K", Kernel, AsyncKernel)


def conversation_names(kernel: Kernel | AsyncKernel) -> list[str]:
    """The conversations that have a journal in this kernel's home."""
    return names_in(kernel.host.home)


class _BaseConversation(Generic[K]):
    _takes: type[K]

    def __init__(
        self,
        kernel: K,
        name: str | None = None,
        *,
        tools: Iterable[ToolLike] = (),
        system: System | None = None,
        model: str | None = None,
        reasoning_effort: str | None = None,
        approve: Approve | None = None,
        max_steps: int = 50,
        max_cost: float | None = None,
        fit: bool = True,
        **options: Any,
    ) -> None:
        """Open or resume `name`; without one, the conversation lives in memory.

        `options` are further arguments of `complete`, such as `max_tokens`, for every step.
        """
        if not isinstance(kernel, self._takes):
            raise TypeError(
                "The first argument is a Kernel for Conversation, and an AsyncKernel (or "
                "kernel.aio) for AsyncConversation."
            )
        if max_steps < 1:
            raise LLMError(f"max_steps must be at least 1, not {max_steps}.", "invalid_request")
        if not 0 <= (max_cost or 0) < math.inf:
            message = f"max_cost must be a number of dollars from 0 up, not {max_cost}."
            raise LLMError(message, code="invalid_request")
        self.name, self._options = name, options
        self._kernel: K = kernel
        self._journal = Journal() if name is None else FileJournal(kernel.host.home, name)
        toolbox = Toolbox(self._journal, to_tools(tools, kernel.host), approve)
        aio = kernel.aio if isinstance(kernel, Kernel) else kernel
        self._loop = Loop(aio, self._journal, toolbox, system, max_steps, max_cost, fit)
        if model is not None or reasoning_effort:
            stored = self._journal.history.selected
            kept = stored.reasoning_effort if stored.effort_for == model else None
            selected = self._selected(
                stored.model if model is None else model, reasoning_effort or kept
            )
            if selected != stored:
                # Locked, so that merely opening it never redirects another process's turn.
                with self._journal.driving():
                    self._journal.append(selected)

    def select(self, model: str | None, *, reasoning_effort: str | None = None) -> None:
        """Take `model` from the next step on; None follows the `model` setting again.

        Any thread may call this at any time. The earlier effort does not carry over.
        """
        self._journal.append(self._selected(model, reasoning_effort))

    def _selected(self, model: str | None, effort: str | None) -> Selected:
        generation = self._kernel.host.generation
        if model is not None and generation.behind(model) == (model,):
            generation.route(model)  # raises for a misspelt name
        if effort is None:
            return Selected(model, None)
        checked = Request.build(self._kernel.host, "?", model=model, reasoning_effort=effort)
        return Selected(model, effort, checked.model)

    def undo(self) -> None:
        """Take the latest turn out of the history. What its tools did stays done."""
        with self._journal.driving(), self._journal.current() as history:
            if not history.turn:
                raise LLMError("There is no turn to undo.", code="invalid_request")
            self._journal.append(Undone(history.turn))

    @property
    def model(self) -> str | None:
        """The model that the next step would ask."""
        return self._loop.selection()[0]

    @property
    def messages(self) -> list[Message]:
        """The whole history, never shortened, without the system prompt."""
        with self._journal.current() as history:
            return history.messages + (history.open_calls.messages() if history.open_calls else [])

    @property
    def unfinished(self) -> bool:
        """The latest turn stopped short, and `run()` would carry it on."""
        with self._journal.current() as history:
            return bool(history.turn and not history.answer)

    @property
    def totals(self) -> Totals:
        with self._journal.current() as history:
            return history.bill.totals()

    def journal(self) -> list[dict[str, Any]]:
        """Every entry, oldest first, as JSON data with its `time` and `kind`."""
        return [_as_data(at, entry) for at, entry in self._journal.entries()]

    def _turn(self, prompt: Input | None, restart: bool, options: dict[str, Any]) -> AsyncTurn:
        if fixed := sorted(options.keys() & {"model", "system", "tools"}):
            raise LLMError(
                f"{fixed[0]}= belongs to the conversation and not to one turn. Pass it when you "
                "open the conversation; select() changes the model.",
                code="invalid_request",
            )
        context = [*self._options.get("context", ()), *options.get("context", ())]
        options = self._options | options | {"context": context}
        return AsyncTurn(self._loop.turn(prompt, options, restart), restart)


class AsyncConversation(_BaseConversation[AsyncKernel]):
    """A durable history, and the loop that runs a model's tool calls."""

    _takes = AsyncKernel

    async def run(self, prompt: Input | None = None, **options: Any) -> Reply:
        """Take steps until the model stops. Without a prompt, carry on the latest turn."""
        return await _finish(self._turn(prompt, True, options))

    def stream(
        self, prompt: Input | None = None, *, restart: bool = False, **options: Any
    ) -> AsyncTurn:
        """`run` as events. Closing the stream interrupts the turn."""
        return self._turn(prompt, restart, options)


class Conversation(_BaseConversation[Kernel]):
    """`AsyncConversation` for code that blocks."""

    _takes = Kernel

    def run(self, prompt: Input | None = None, **options: Any) -> Reply:
        return self._kernel.run(_finish(self._turn(prompt, True, options)))

    def stream(self, prompt: Input | None = None, *, restart: bool = False, **options: Any) -> Turn:
        return Turn(self._kernel, self._turn(prompt, restart, options), restart)


def _as_data(at: float, entry: Entry) -> dict[str, Any]:
    data: dict[str, Any] = {"time": datetime.fromtimestamp(at, UTC).isoformat()}
    data |= msgspec.json.decode(encode(entry))
    if isinstance(entry, (Replied, Failed)):
        data["cost"] = total_cost(entry.charges)
    return data


async def _finish(turn: AsyncTurn) -> Reply:
    async with turn:
        async for _ in turn:
            pass
    return turn.reply
