"""Named middleware, put in an order that depends on declarations and names alone."""

from __future__ import annotations

import graphlib
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Literal

import msgspec

from ._errors import PluginError
from ._events import Event
from ._request import Request

Next = Callable[[Request], AsyncIterator[Event]]


class Middleware(msgspec.Struct, frozen=True):
    """`run(request, call_next)` is an async generator, or returns `call_next(...)` to stand aside.

    At the `call` stage it runs once for each call. At the `attempt` stage it runs for each
    attempt, with `request.route` pinned. Names in `inside` and `outside` that are not
    installed are ignored.
    """

    name: str
    run: Callable[[Request, Next], AsyncIterator[Event]]
    stage: Literal["call", "attempt"] = "call"
    inside: Sequence[str] = ()
    outside: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.stage not in ("call", "attempt"):
            raise PluginError(f"The stage of middleware {self.name!r} must be call or attempt.")
        if isinstance(self.inside, str) or isinstance(self.outside, str):
            raise PluginError(f"Middleware {self.name!r}: inside and outside take lists of names.")


def in_order(middleware: Iterable[Middleware]) -> tuple[Middleware, ...]:
    """Outermost first. Where nothing is declared, names decide."""
    by_name = {item.name: item for item in middleware}
    calls = [name for name, item in by_name.items() if item.stage == "call"]
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for name, item in sorted(by_name.items()):
        sorter.add(name, *(outer for outer in item.inside if outer in by_name))
        sorter.add(name, *(calls if item.stage == "attempt" else ()))
        for inner in by_name.keys() & item.outside:
            sorter.add(inner, name)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise PluginError(
            f"Middleware cannot be ordered: {' outside '.join(error.args[1])}. Change `inside` or "
            "`outside` on one of them; the call stage is always outside the attempt stage."
        ) from None
    ready: list[str] = []
    ordered = []
    while sorter.is_active():
        first, *ready = sorted([*ready, *sorter.get_ready()])
        ordered.append(by_name[first])
        sorter.done(first)
    return tuple(ordered)
