"""A turn: steps and tool calls, until the model stops or a limit does."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from llmbay import AsyncKernel, Done, Event, Input, LLMError, Reply, Request, valid_unicode
from llmbay_tokens import Fitting, Unfitted, fitting_for

from ._approval import called
from ._entries import Selected, SystemSet
from ._errors import StepLimitReached
from ._events import StepFinished, StepStarted
from ._journal import Decide
from ._own_route import OwnRoute
from ._prompts import as_prompt, opening_entries, what_a_new_prompt_does
from ._spending import lost_request
from ._step import Step
from ._toolbox import Toolbox

System = str | Callable[[str], str | Awaitable[str]]

_MOST_REPEATS = 3  # steps in a row in which every call has the same fault
_TIGHTER = 0.7


def selection(kernel: AsyncKernel, selected: Selected) -> tuple[str | None, str | None]:
    """The model and the effort that the next step would take."""
    model = selected.model or kernel.host.generation.model
    return model, selected.reasoning_effort if selected.effort_for == model else None


@dataclass
class Loop:
    kernel: AsyncKernel
    toolbox: Toolbox
    system: System | None
    max_steps: int
    fit: bool
    own_route: OwnRoute

    async def turn(
        self,
        prompt: Input | None,
        options: dict[str, Any],
        restart: bool,
        prepare: Decide,
    ) -> AsyncGenerator[Event]:
        """`prepare` gives the entries, such as a selection, that are due before anything else."""
        journal = self.toolbox.journal
        async with journal.turn():
            history = journal.history
            while due := prepare(history):
                await journal.append(*due)
            first_model = selection(self.kernel, history.selected)[0]
            # Checked now, so that a misspelt option does not leave its prompt in the journal.
            checked = Request.build(self.kernel.host, "?", model=first_model, **options)
            wanted = checked.output
            if asked := history.in_flight:
                await journal.append(lost_request(self.kernel, asked, checked, history))
            if prompt is not None:
                await journal.append(*opening_entries(as_prompt(prompt), history))
            elif not history.sent or history.imported:
                raise LLMError("There is no turn to carry on. Pass a prompt.", "invalid_request")
            options = options | {"output": wanted}
            effort_given = {first_model: options.pop("reasoning_effort", None)}
            replies: list[Reply] = []
            while not history.answer:
                if calls := history.open_calls:
                    events = self.toolbox.run(calls)
                else:
                    self._check_progress(replies)
                    if history.replied and self.toolbox.streamed:  # a write takes in news too
                        await journal.refresh()  # another process may have selected a model
                    model, effort = selection(self.kernel, history.selected)
                    self.own_route.check(self.kernel.host, model, history.selected.model, options)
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

    async def _step(self, options: dict[str, Any], restart: bool) -> AsyncGenerator[Event]:
        journal, model = self.toolbox.journal, options["model"]
        history = journal.history
        if self.system is not None:
            text = await called(self.system, model) if callable(self.system) else self.system
            text = valid_unicode(text)
            if text != (history.system.text if history.system else ""):
                await journal.append(SystemSet(text))
        yield StepStarted(history.step, model)
        overflow = None
        for fitting in self._fittings(options["context"]):
            fitted = options | {"context": [*options["context"], *fitting]}
            step = Step(self.kernel, self.toolbox, fitted)
            try:
                async with aclosing(step.ask(restart)) as events:
                    async for event in events:
                        yield event
                return
            except LLMError as error:
                if error.code != "context_overflow" or step.written:
                    self._add_advice(error)
                    raise
                overflow = overflow or error  # the first speaks of the real window
        assert overflow
        self._add_advice(overflow)
        raise overflow

    def _add_advice(self, error: LLMError) -> None:
        if advice := what_a_new_prompt_does(self.toolbox.journal.history):
            error.args = (f"{error} {advice}",)

    def _fittings(self, context: list[object]) -> list[list[object]]:
        """What each try at a step adds to its context."""
        if not self.fit:
            return [[Unfitted()]]
        usual = fitting_for(self.kernel.host, {}) or Fitting()
        fitting = next((item for item in reversed(context) if isinstance(item, Fitting)), usual)
        return [[fitting], [replace(fitting, scale=fitting.scale * _TIGHTER)]]
