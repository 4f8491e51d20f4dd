"""The two fronts of a conversation. They differ only in how a caller waits."""

import asyncio
import copy
from collections.abc import Awaitable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, ClassVar, Self

import msgspec

from llmbay import (
    AsyncKernel,
    Input,
    Kernel,
    LLMError,
    Message,
    Reply,
    Request,
    Tool,
    ToolLike,
    to_tools,
)
from llmbay_tokens import total_cost

from ._agent import Agent
from ._approval import Approve, WaitingCall, decision_on, waiting_in
from ._entries import Entry, Failed, Nested, Replied, Selected, SystemSet, Undone, encode
from ._history import History
from ._journal import Journal
from ._loop import System, selection
from ._results import given_up
from ._stored_journal import StoredJournal
from ._stores import names_in, store_of
from ._toolbox import Delegate, Toolbox
from ._totals import Totals
from ._turn import AsyncTurn, Turn

_TASK = {
    "type": "object",
    "properties": {"prompt": {"type": "string", "description": "The task, with all it needs."}},
    "required": ["prompt"],
    "additionalProperties": False,
}


def conversation_names(kernel: Kernel | AsyncKernel) -> list[str]:
    """The conversations that have a journal in this kernel's store."""
    return names_in(kernel.host)


class _BaseConversation[K: (Kernel, AsyncKernel)]:
    _takes: type[K]
    _opens_at_once: ClassVar[bool]

    def __init__(
        self,
        kernel: K,
        name: str | None = None,
        *,
        tools: Iterable[ToolLike] = (),
        values: Mapping[str, object] | None = None,
        system: System | None = None,
        model: str | None = None,
        reasoning_effort: str | None = None,
        approve: Approve | None = None,
        concurrent: bool = False,
        max_steps: int = 50,
        max_cost: float | None = None,
        fit: bool = True,
        **options: Any,
    ) -> None:
        """Open a conversation, or resume it.

        Args:
            kernel: The kernel that makes its calls.
            name: Names the journal. Without one, the conversation lives in memory.
            tools: Typed functions, sync or async, or `Tool` objects that have one.
            values: Values for the tools' hidden parameters.
            system: Text, or a function (sync or async) of the selected `route/model-id`. Left out,
                the last one stays, and `""` removes it.
            model: As `select`. Left out, the last selection stays, or else the `model` setting
                applies. Naming the same model again keeps its effort.
            reasoning_effort: The effort for that model.
            approve: Asked before each tool runs.
            concurrent: Lets all calls of a step overlap.
            max_steps: The most steps in one `run`, after which `StepLimitReached` is raised.
            max_cost: A spending cap in US dollars, over the conversation's whole life.
            fit: False sends the whole history, whatever its size and whatever `tokens.fit` says.
            options: Further arguments of `complete`, such as `max_tokens`, for every step.
        """
        if not isinstance(kernel, self._takes):
            raise TypeError(
                "The first argument is a Kernel for Conversation, and an AsyncKernel (or "
                "kernel.aio) for AsyncConversation."
            )
        self._kernel: K = kernel
        self._agent: Agent = Agent(
            kernel.aio if isinstance(kernel, Kernel) else kernel,
            tools=to_tools(tools, kernel.host),
            values=dict(values or {}),
            system=system,
            approve=approve,
            concurrent=concurrent,
            max_steps=max_steps,
            max_cost=max_cost,
            fit=fit,
            options=options,
        )
        self.name: str | None = name
        self._journal: Journal = self._journal_named(name)
        self._named: tuple[str | None, str | None] | None = None
        """The model and effort that were passed, until the journal has them."""
        if model is not None:
            self._selected(model, reasoning_effort)  # raises for a misspelt name
        if model is not None or reasoning_effort:
            self._named = model, reasoning_effort
        if self._opens_at_once or name is None:
            self._open()

    def _journal_named(self, name: str | None) -> Journal:
        return Journal() if name is None else StoredJournal(store_of(self._kernel.host, name))

    def _selection_due(self, history: History) -> list[Selected]:
        """The entry for the model that was passed, unless the history has it."""
        if self._named is None:
            return []
        (model, effort), stored = self._named, history.selected
        kept = stored.reasoning_effort if stored.effort_for == model else None
        selected = self._selected(stored.model if model is None else model, effort or kept)
        return [] if selected == stored else [selected]

    def _take_selection(self, history: History) -> list[Selected]:
        """What is due. The model that was passed is forgotten only once the journal has it."""
        if not (due := self._selection_due(history)):
            self._named = None
        return due

    def _open(self) -> None:
        with self._journal.current() as history:
            due = self._selection_due(history)
        if due:
            # Locked, so that merely opening it never redirects another process's turn.
            with self._journal.driving():
                self._journal.write(*due)
        self._named = None

    def _selection(self, history: History) -> Selected:
        return (self._selection_due(history) or [history.selected])[0]

    def select(self, model: str | None, *, reasoning_effort: str | None = None) -> None:
        """Take `model` from the next step on; None follows the `model` setting again.

        Any thread may call this at any time. The earlier effort does not carry over.
        """
        self._journal.write(self._selected(model, reasoning_effort))
        self._named = None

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
        with self._journal.driving():
            if not (turn := self._journal.history.turn):
                raise LLMError("There is no turn to undo.", code="invalid_request")
            self._journal.write(Undone(turn))

    @property
    def model(self) -> str | None:
        """The model that the next step would ask."""
        with self._journal.current() as history:
            return selection(self._agent.kernel, self._selection(history))[0]

    @property
    def messages(self) -> list[Message]:
        """The whole history, never shortened, without the system prompt."""
        with self._journal.current() as history:
            return history.messages + (history.open_calls.messages() if history.open_calls else [])

    @property
    def unfinished(self) -> bool:
        """The latest turn stopped short, and `run()` would carry it on."""
        with self._journal.current() as history:
            return bool(history.turn and not history.answer and not history.imported)

    @property
    def waiting(self) -> list[WaitingCall]:
        """The calls that wait for `approve` or `decline`."""
        with self._journal.current() as history:
            return waiting_in(history)

    @property
    def totals(self) -> Totals:
        """The steps, usage and cost so far."""
        with self._journal.current() as history:
            return history.bill.totals()

    def journal(self) -> list[dict[str, Any]]:
        """Every entry, oldest first, as JSON data with its `time` and `kind`."""
        return [
            {"time": datetime.fromtimestamp(at, UTC).isoformat(), **_as_data(entry)}
            for at, entry in self._journal.entries()
        ]

    def as_tool(self, name: str, description: str, **marks: Any) -> Tool:
        """A tool for another conversation. Each call is a fresh turn, taken as this one would.

        `marks` are those of `Tool`, such as `concurrent`.
        """
        tool = Tool(name, description, _TASK, **marks)
        tool.function = Delegate(self._take_turn_for)
        return tool

    async def _take_turn_for(self, caller: Toolbox, prompt: str, journal: Journal) -> str:
        begun = journal.history.turn > 0
        setup = [] if begun else await asyncio.to_thread(self._setup)

        def setup_due(history: History) -> list[Entry]:
            return [] if history.entries else setup

        turn = self._agent.turn(journal, None if begun else prompt, True, {}, setup_due, caller)
        return (await _finish(turn)).text

    def _setup(self) -> list[Entry]:
        with self._journal.current() as history:
            system: list[Entry] = [SystemSet(history.system.text)] if history.system else []
            return [self._selection(history), *system]

    def _decide(self, call: WaitingCall | str, verdict: bool | str) -> None:
        call_id = call.id if isinstance(call, WaitingCall) else call
        self._journal.update(lambda history: [decision_on(history, call_id, verdict)])

    def _fork(self, name: str | None) -> Self:
        entries = [entry for _, entry in self._journal.entries()]
        history = History()  # of just these entries, since others may be writing
        for entry in entries:
            history.apply(entry)
        entries += given_up(history.open_calls)  # or each copy would run them

        def into_empty(history: History) -> list[Entry]:
            if history.entries:
                message = f"There is already a conversation {name!r}. Fork to a new name."
                raise LLMError(message, code="invalid_request")
            return entries

        fork = copy.copy(self)
        fork.name, fork._journal = name, self._journal_named(name)
        fork._journal.update(into_empty)
        return fork

    def _run(self, prompt: Input | None, options: dict[str, Any]) -> Awaitable[Reply]:
        return _finish(self._agent.turn(self._journal, prompt, True, options, self._take_selection))

    def _stream(self, prompt: Input | None, restart: bool, options: dict[str, Any]) -> AsyncTurn:
        return self._agent.turn(
            self._journal, prompt, restart, options, self._take_selection, streamed=True
        )


class AsyncConversation(_BaseConversation[AsyncKernel]):
    """A durable history, and the loop that runs a model's tool calls.

    Making one touches no store, and nothing that is awaited holds up the event loop.
    """

    _takes, _opens_at_once = AsyncKernel, False

    async def run(self, prompt: Input | None = None, **options: Any) -> Reply:
        """Take steps until the model stops. Without a prompt, carry on the latest turn.

        `options` hold for this run: `tools`, `values`, and arguments of `complete`.
        """
        return await self._run(prompt, options)

    def stream(
        self, prompt: Input | None = None, *, restart: bool = False, **options: Any
    ) -> AsyncTurn:
        """`run` as events. Closing the stream interrupts the turn."""
        return self._stream(prompt, restart, options)

    async def approve(self, call: WaitingCall | str) -> None:
        """Let a waiting call, or the one with that id, run when the turn is carried on."""
        await asyncio.to_thread(self._decide, call, True)

    async def decline(self, call: WaitingCall | str, reason: str = "") -> None:
        """Refuse a waiting call. The model is told the reason."""
        await asyncio.to_thread(self._decide, call, str(reason))

    async def fork(self, name: str | None = None) -> Self:
        """A copy that goes its own way, under a new name or in memory."""
        return await asyncio.to_thread(self._fork, name)

    async def aselect(self, model: str | None, *, reasoning_effort: str | None = None) -> None:
        """`select` without holding up the event loop."""
        await asyncio.to_thread(self.select, model, reasoning_effort=reasoning_effort)

    async def aundo(self) -> None:
        """`undo` without holding up the event loop."""
        await asyncio.to_thread(self.undo)


class Conversation(_BaseConversation[Kernel]):
    """A durable history, and the loop that runs a model's tool calls, for code that blocks."""

    _takes, _opens_at_once = Kernel, True

    def run(self, prompt: Input | None = None, **options: Any) -> Reply:
        """Take steps until the model stops. Without a prompt, carry on the latest turn.

        `options` hold for this run: `tools`, `values`, and arguments of `complete`.
        """
        return self._kernel.run(self._run(prompt, options))

    def stream(self, prompt: Input | None = None, *, restart: bool = False, **options: Any) -> Turn:
        """`run` as events. Closing the stream interrupts the turn."""
        return Turn(self._kernel, self._stream(prompt, restart, options), restart)

    def approve(self, call: WaitingCall | str) -> None:
        """Let a waiting call, or the one with that id, run when the turn is carried on."""
        self._decide(call, True)

    def decline(self, call: WaitingCall | str, reason: str = "") -> None:
        """Refuse a waiting call. The model is told the reason."""
        self._decide(call, str(reason))

    def fork(self, name: str | None = None) -> Self:
        """A copy that goes its own way, under a new name or in memory."""
        return self._fork(name)


def _as_data(entry: Entry) -> dict[str, Any]:
    data: dict[str, Any] = msgspec.json.decode(encode(entry))
    if isinstance(entry, (Replied, Failed)):
        data["cost"] = total_cost(entry.charges)
    elif isinstance(entry, Nested):
        data["entry"] = _as_data(entry.entry)
    return data


async def _finish(turn: AsyncTurn) -> Reply:
    async with turn:
        async for _ in turn:
            pass
    return turn.reply
