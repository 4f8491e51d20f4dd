"""What a selection stands for: one model, or those of a router's task."""

from __future__ import annotations

from llmbay import Generation, LLMError


def models_behind(generation: Generation, selected: str) -> list[str]:
    """The models that could answer. Raises `no_route` for a name that nothing serves."""
    route, _, name = selected.partition("/")
    router = generation.section("router") if route == "task" else None
    if router and name in router.tasks:
        return [m for m in router.tasks[name].models if m.partition("/")[0] in generation.routes]
    if router and route not in generation.routes:
        tasks = ", ".join(router.tasks) or "none; add one under `router: tasks:`"
        raise LLMError(f"There is no task {name!r}. The tasks are: {tasks}.", code="no_route")
    generation.route(selected)
    return [selected]
