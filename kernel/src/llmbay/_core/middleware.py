"""Named middleware, put in an order that depends on declarations and names alone."""

import graphlib
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any, Literal, Protocol

import msgspec
from msgspec.structs import force_setattr

from .errors import PluginError
from .results import Event, Spent

_PHASES = {
    "call": ("observe", "request", "route", "repair", "retry"),
    "attempt": ("adapt", "fit", "cache", "limit", "send"),
}
_ALL_PHASES = (*_PHASES["call"], *_PHASES["attempt"])
_USUAL_PHASE = {"call": "request", "attempt": "adapt"}


class Next(Protocol):
    """The rest of the chain, as one run of a middleware is given it."""

    def __call__(self, request: Any, /) -> AsyncIterator[Event]: ...

    @property
    def spent(self) -> tuple[Spent, ...]:
        """What has been billed so far for the calls made through this, however they ended."""


class Middleware(msgspec.Struct, frozen=True):
    """`run(request, call_next)` is an async generator, or returns `call_next(...)` to stand aside.

    At the `call` stage it runs once for each call. At the `attempt` stage it runs for each
    attempt, with `request.route` pinned. A `phase` fixes its place, and with that its stage.
    Names in `inside` and `outside` that are not installed are ignored.
    """

    name: str
    run: Callable[[Any, Next], AsyncIterator[Event]]
    stage: Literal["call", "attempt"] = "call"
    inside: Sequence[str] = ()
    outside: Sequence[str] = ()
    phase: str | None = None
    operations: Sequence[str] = ("chat",)
    """The names of the operations that it serves, or `["*"]` for all."""

    def __post_init__(self) -> None:
        if self.phase in _PHASES["attempt"]:
            force_setattr(self, "stage", "attempt")
        if self.stage not in _PHASES or self.phase not in (None, *_PHASES[self.stage]):
            raise PluginError(f"Middleware {self.name!r}: the stages and phases are {_PHASES}.")
        if any(isinstance(names, str) for names in (self.inside, self.outside, self.operations)):
            raise PluginError(
                f"Middleware {self.name!r}: inside, outside and operations take lists of names."
            )


def in_order(middleware: Iterable[Middleware]) -> tuple[Middleware, ...]:
    """Outermost first. One without a phase goes in the usual one, if its neighbours allow."""
    by_name = {item.name: item for item in middleware}
    place = {
        name: _ALL_PHASES.index(item.phase or _USUAL_PHASE[item.stage])
        for name, item in by_name.items()
    }
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for name, item in sorted(by_name.items()):
        sorter.add(name)
        for other_name, other in by_name.items():
            is_fixed = (item.phase and other.phase) or item.stage != other.stage
            is_declared = other_name in item.inside or name in other.outside
            if is_declared or (is_fixed and place[other_name] < place[name]):
                sorter.add(name, other_name)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise PluginError(
            f"Middleware cannot be ordered: {' outside '.join(error.args[1])}. Change `inside`, "
            "`outside` or `phase` on one of them; the call stage is outside the attempt stage."
        ) from None
    ready: list[str] = []
    ordered = []
    while sorter.is_active():
        first, *ready = sorted([*ready, *sorter.get_ready()], key=lambda name: (place[name], name))
        ordered.append(by_name[first])
        sorter.done(first)
    return tuple(ordered)
