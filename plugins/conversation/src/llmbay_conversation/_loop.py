"""A turn: steps and tool calls, until the model stops or a limit does."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from llmbay import (
    AsyncKernel,
    Done,
    Event,
    Input,
    LLMError,
    Message,
    Reply,
    Request,
    Text,
    paired,
    to_messages,
    valid_unicode,
)
from llmbay_tokens import Fitting, Unfitted, fitting_for

from ._entries import Prompted, SystemSet, Undone
from ._errors import StepLimitReached
from ._events import StepFinished, StepStarted
from ._journal import Journal
from ._step import Step
from ._toolbox import Toolbox, called, given_up

System = str | Callable[[str], str | Awaitable[str]]

_MOST_REPEATS = 3  # steps in a row in which every call has the same fault
_TIGHTER = 0.7
_REPLACEABLE = "This prompt can be tried again, and a new one will take its place."


@dataclass
class Loop:
    kernel: AsyncKernel
    journal: Journal
    toolbox: Toolbox
    system: System | None
    max_steps: int
    max_cost: float | None
    fit: bool

    def selection(self) -> tuple[str | None, str | None]:
        """The model and the effort that the next step would take."""
        with self.journal.current() as history:
            selected = history.selected
            model = selected.model or self.kernel.host.generation.model
            return model, selected.reasoning_effort if selected.effort_for == model else None

    async def turn(
        self, prompt: Input | None, options: dict[str, Any], restart: bool
    ) -> AsyncGenerator[Event, None]:
        with self.journal.driving():
            history, first_model = self.journal.history, self.selection()[0]
            # Checked now, so that a misspelt option does not leave its prompt in the journal.
            wanted = Request.build(self.kernel.host, "?", model=first_model, **options).output
            if prompt is not None:
                self._begin(_as_prompt(prompt))
            elif not history.sent:
                raise LLMError("There is no turn to carry on. Pass a prompt.", "invalid_request")
            options = options | {"tools": self.toolbox.tools, "output": wanted}
            effort_given = {first_model: options.pop("reasoning_effort", None)}
            replies: list[Reply] = []
            while not history.answer:
                if calls := history.open_calls:
                    events = self.toolbox.run(calls)
                else:
                    self._check_progress(replies)
                    model, effort = self.selection()
                    pinned = {"model": model, "reasoning_effort": effort_given.get(model) or effort}
                    if history.replied:
                        pinned["tool_choice"] = self._unforced(model, options.get("tool_choice"))
                    events = self._step(options | pinned, restart)
                async with aclosing(events):
                    async for event in events:
                        if type(event) is StepFinished:
                            replies.append(event.reply)
                        yield event
            answer = replies[-1] if replies else history.answer
        # A stored answer has its text but not its output, which may be of any type.
        yield Done(answer if replies else answer.with_output(wanted))

    def _begin(self, messages: list[Message]) -> None:
        with self.journal.current() as history:
            if history.too_big:  # it would be sent again with every prompt, and sink them all
                self.journal.append(Undone(history.turn))
            overtaken = given_up(history.open_calls) if history.open_calls else []
            self.journal.append(*overtaken, Prompted(history.turn + 1, messages))

    def _unforced(self, selected: str | None, choice: Any) -> str | None:
        """The `tool_choice` after a turn's first step: a model that must call can never finish."""
        if choice in ("auto", "none"):
            return str(choice)
        generation = self.kernel.host.generation
        for model in generation.behind(selected or ""):
            route_name, _, model_id = model.partition("/")
            route = generation.routes.get(route_name)
            if route and route.params(model_id).tool_choice not in (None, "auto", "none"):
                return "auto"  # only to outrank the settings, since some models refuse it
        return None

    def _check_progress(self, replies: list[Reply]) -> None:
        if len(replies) >= self.max_steps:
            raise StepLimitReached(
                f"The model was still calling tools after {self.max_steps} steps. Call run() to "
                "carry on, or raise max_steps.",
                code="too_large",
            )
        latest = replies[-_MOST_REPEATS:]
        errors = [call.error for reply in latest for call in reply.tool_calls]
        faults = {error and (error.kind, error.field) for error in errors}
        if len(latest) == _MOST_REPEATS and len(faults) == 1 and errors[-1]:
            raise LLMError(
                f"The model made the same bad call in {_MOST_REPEATS} steps in a row. "
                f"It was told: {errors[-1]}",
                code="invalid_output",
            )

    async def _step(self, options: dict[str, Any], restart: bool) -> AsyncGenerator[Event, None]:
        history, model = self.journal.history, options["model"]
        if self.system is not None:
            text = await called(self.system, model) if callable(self.system) else self.system
            text = valid_unicode(text)
            if text != (history.system.text if history.system else ""):
                self.journal.append(SystemSet(text))
        yield StepStarted(history.step, model)
        overflow = None
        for fitting in self._fittings(options["context"]):
            fitted = options | {"context": [*options["context"], *fitting]}
            step = Step(self.kernel, self.journal, self.max_cost, fitted)
            try:
                async with aclosing(step.ask(restart)) as events:
                    async for event in events:
                        yield event
                return
            except LLMError as error:
                if error.code != "context_overflow" or step.written:
                    self._say_if_replaceable(error)
                    raise
                overflow = overflow or error  # the first speaks of the real window
        assert overflow
        self._say_if_replaceable(overflow)
        raise overflow

    def _say_if_replaceable(self, error: LLMError) -> None:
        if self.journal.history.too_big:
            error.args = (f"{error} {_REPLACEABLE}",)

    def _fittings(self, context: list[object]) -> list[list[object]]:
        """What each try at a step adds to its context."""
        if not self.fit:
            return [[Unfitted()]]
        usual = fitting_for(self.kernel.host, {}) or Fitting()
        fitting = next((item for item in reversed(context) if isinstance(item, Fitting)), usual)
        return [[fitting], [replace(fitting, scale=fitting.scale * _TIGHTER)]]


def _as_prompt(given: Input) -> list[Message]:
    """Refuse what no model would take, since it would stay in the history."""
    messages = to_messages(given)
    blocks = messages[-1].blocks if messages and messages[-1].role == "user" else ()
    if all(isinstance(block, Text) and not block.text.strip() for block in blocks):
        raise LLMError(
            "A prompt must end with a user message that is not empty. To carry on without one, "
            "call run() with no prompt.",
            code="invalid_request",
        )
    return list(paired(tuple(messages)))
