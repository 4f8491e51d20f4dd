"""Judge a task's models against one request. Nothing here calls a model."""

from typing import Unpack

import msgspec

from llmbay import AsyncKernel, Host, Input, Kernel, LLMError, Options, Request, Route, lacking
from llmbay_tokens import count, estimate, fitting_for, input_room

from ._settings import PREFIX, Task

_ANY_WINDOW = 4096  # input tokens that a model is taken to hold when its window is not known
_WORST_OVERCOUNT = 6


class Candidate(msgspec.Struct, frozen=True):
    """One of a task's models, with what it lacks for a request."""

    model: str
    lacks: tuple[str, ...]
    usable: bool
    """It lacks nothing, or only room for a call that is fitted."""
    window_known: bool = True

    def __str__(self) -> str:
        if not self.lacks:
            return f"{self.model} has what is needed"
        lacking = f"{self.model} lacks {', '.join(self.lacks)}"
        if not self.usable:
            return lacking
        return (
            f"{lacking}, so the history {'would be cut' if self.window_known else 'may overflow'}"
        )


class NeedsCounting(Exception):
    """The estimate is too rough to decide, and a real count may have to load a vocabulary."""


def explain(
    kernel: Kernel | AsyncKernel, messages: Input, **options: Unpack[Options]
) -> list[Candidate]:
    """The task's models for this call: the usable ones in the order of trying, then the rest."""
    request = Request.build(kernel.host, messages, **options)
    return in_order_of_trying(judge(kernel.host, request, may_block=True))


def in_order_of_trying(candidates: list[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: (not candidate.usable, bool(candidate.lacks)))


def judge(host: Host, request: Request, *, may_block: bool) -> list[Candidate]:
    """In the order of the task's list."""
    generation, task = host.generation, _task(host, request.model)
    will_fit = fitting_for(host, request.context) is not None
    candidates = []
    for model in task.models:
        name, _, model_id = model.partition("/")
        if (route := generation.routes.get(name)) is None:
            candidates.append(Candidate(model, (f"a route named {name}",), usable=False))
            continue
        lacks = lacking(request, route, model_id, proven=True, also=task.needs)
        lacks += _lacking_for_task(task, route, model_id)
        known = input_room(request, route, model_id)
        room = _lacking_room(host, request.replace(model=model), known, may_block)
        usable = not lacks and (will_fit or not room)
        candidates.append(Candidate(model, (*lacks, *room), usable, known is not None))
    return candidates


def _task(host: Host, model: str) -> Task:
    settings = host.generation.section("router")
    tasks: dict[str, Task] = settings.tasks if settings else {}
    if model.startswith(PREFIX) and (task := tasks.get(model.removeprefix(PREFIX))):
        return task
    known = ", ".join(PREFIX + name for name in tasks)
    advice = f"The tasks are: {known}." if known else "Add one under `router: tasks:`."
    raise LLMError(f"There is no task {model!r}. {advice}", code="no_route")


def _lacking_for_task(task: Task, route: Route, model_id: str) -> list[str]:
    facts, lacks = route.facts(model_id), []
    if "effort" in task.needs and not set(facts.efforts or ()) - {"none"}:
        lacks.append("effort (not known)" if facts.efforts is None else "effort")
    if task.window and (facts.context_window or 0) < task.window:
        has = f"it has {facts.context_window:,}" if facts.context_window else "not known"
        lacks.append(f"a window of {task.window:,} ({has})")
    return lacks


def _lacking_room(host: Host, request: Request, known: int | None, may_block: bool) -> list[str]:
    room, size = _ANY_WINDOW if known is None else known, estimate(request)
    if known and room < size < room * _WORST_OVERCOUNT:
        if not may_block:
            raise NeedsCounting
        size = count(
            host, request.messages, model=request.model, tools=request.tools, output=request.output
        ).tokens
    if size <= room:
        return []
    has = "not known" if known is None else f"it has room for {max(0, known):,} beside the output"
    return [f"a window for {size:,} input tokens ({has})"]
