"""How a conversation takes its turns: all that its opener passed, which no journal holds."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

from llmbay import AsyncKernel, Input, LLMError, Tool, ToolLike, to_tools

from ._approval import Approve
from ._functions import Runnable
from ._journal import Decide, Journal
from ._loop import Loop, System
from ._own_route import OwnRoute
from ._spending import Cap
from ._toolbox import Delegate, Toolbox
from ._turn import AsyncTurn


@dataclass
class Agent:
    kernel: AsyncKernel
    tools: tuple[Tool, ...]
    values: Mapping[str, object]
    system: System | None
    approve: Approve | None
    concurrent: bool
    max_steps: int
    max_cost: float | None
    fit: bool
    options: dict[str, Any] = field(repr=False)  # They may hold a key.
    _own_route: OwnRoute = field(default_factory=OwnRoute)
    _prepared: dict[frozenset[str], dict[str, Runnable]] = field(default_factory=dict)
    """The tools for each set of hidden names, since hiding a parameter is slow."""

    def __post_init__(self) -> None:
        if not isinstance(self.max_steps, Number) or self.max_steps < 1:
            message = f"max_steps must be at least 1, not {self.max_steps!r}."
            raise LLMError(message, code="invalid_request")
        cost = 0 if self.max_cost is None else self.max_cost
        if not isinstance(cost, Number) or not 0 <= cost < math.inf:
            message = f"max_cost must be a number of dollars from 0 up, not {cost!r}."
            raise LLMError(message, code="invalid_request")
        self._own_runnables(frozenset(self.values))  # which refuses a tool that could never run

    def turn(
        self,
        journal: Journal,
        prompt: Input | None,
        restart: bool,
        given: dict[str, Any],
        prepare: Decide,
        caller: Toolbox | None = None,
        streamed: bool = False,
    ) -> AsyncTurn:
        """`given` are the options of this run, and `caller` runs this conversation as a tool."""
        if fixed := sorted(given.keys() & {"model", "system"}):
            raise LLMError(
                f"{fixed[0]}= belongs to the conversation and not to one turn. Pass it when you "
                "open the conversation; select() changes the model.",
                code="invalid_request",
            )
        options = self.options | given
        options["context"] = [*self.options.get("context", ()), *given.get("context", ())]
        inherited = caller.values if caller else {}
        values = {**inherited, **self.values, **(options.pop("values", None) or {})}
        if not all(isinstance(name, str) for name in values):
            raise LLMError("The keys of values= are names of parameters.", "invalid_request")
        added: Iterable[ToolLike] = options.get("tools") or ()
        tools = to_tools(added, self.kernel.host)
        hidden = frozenset(values)
        runnables = self._own_runnables(hidden) | _runnables(tools, hidden)
        for runnable in runnables.values():
            runnable.refuse_if_values_lack()
        offered = {tool.name: tool for tool in (*self.tools, *tools)}
        offered |= {name: runnable.tool for name, runnable in runnables.items()}
        options["tools"] = tuple(offered.values())

        caps = () if self.max_cost is None else (Cap(journal.history, self.max_cost),)
        toolbox = Toolbox(journal, runnables, values, self.approve, self.concurrent, caps, streamed)
        if caller:
            toolbox.approve, toolbox.caps = self.approve or caller.approve, (*caps, *caller.caps)
        toolbox.tenant = options["tenant"] = options.get("tenant", caller and caller.tenant)
        if caller and caller.tenant == toolbox.tenant:
            options["context"] += caller.terms
        toolbox.terms = tuple(
            item for item in options["context"] if getattr(item, "follows_tenant", False)
        )
        own_route = self._own_route if given.get("api_key") is None else OwnRoute()
        loop = Loop(self.kernel, toolbox, self.system, self.max_steps, self.fit, own_route)
        return AsyncTurn(loop.turn(prompt, options, restart, prepare), restart)

    def _own_runnables(self, hidden: frozenset[str]) -> dict[str, Runnable]:
        if hidden not in self._prepared:
            self._prepared[hidden] = _runnables(self.tools, hidden)
        return self._prepared[hidden]


def _runnables(tools: Iterable[Tool], hidden: frozenset[str]) -> dict[str, Runnable]:
    """A vendor's own kind of tool needs no function, because its server runs it."""
    ours = [tool for tool in tools if tool.function or type(tool) is Tool]
    # A conversation's only parameter is its task. It passes the values on to its own tools.
    return {
        tool.name: Runnable(tool, () if isinstance(tool.function, Delegate) else hidden)
        for tool in ours
    }
