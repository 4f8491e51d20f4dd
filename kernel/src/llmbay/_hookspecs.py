"""The hooks. A plugin implements any of them, and may leave out arguments that it does not use."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

import pluggy

if TYPE_CHECKING:
    from . import Call, Endpoint, Event, Host, Middleware, ModelFacts, Record, Route, Section

hookspec = pluggy.HookspecMarker("llmbay")
hookimpl = pluggy.HookimplMarker("llmbay")


class Hooks(Protocol):
    @hookspec
    def llmbay_settings(self) -> Section:
        """The plugin's section. Asked once."""

    @hookspec
    def llmbay_routes(self, settings: Any) -> Iterable[Route]:
        """The plugin's routes, given its own validated section. Asked for each generation.

        Raising ValueError refuses the section, which then keeps its last good value.
        """

    @hookspec
    def llmbay_stream(self, call: Call) -> AsyncIterator[Event]:
        """One attempt on one of the plugin's own routes: deltas, then `Finish`, or `LLMError`."""

    @hookspec
    async def llmbay_models(self, endpoint: Endpoint) -> Mapping[str, ModelFacts]:
        """The models that one of the plugin's own routes offers now."""

    @hookspec
    def llmbay_credential(
        self, name: str, origin: str | None
    ) -> str | Awaitable[str | None] | None:
        """A key, or None to let the next source answer. Raising `LLMError` ends the search."""

    @hookspec
    def llmbay_middleware(self, settings: Any, routes: Mapping[str, Route]) -> Iterable[Middleware]:
        """The plugin's middleware. Asked for each generation, so one that is off costs nothing."""

    @hookspec
    def llmbay_aliases(self, settings: Any) -> Mapping[str, Sequence[str]]:
        """Names that the plugin's middleware turns into models, with the models behind each."""

    @hookspec
    def llmbay_lifespan(self, host: Host) -> AbstractContextManager[object] | None:
        """Owns what outlives a generation. Create state here: a forked child enters it afresh."""

    @hookspec
    def llmbay_reload(self) -> None:
        """Read now whatever the plugin watches."""

    @hookspec
    def llmbay_record(self, record: Record) -> None:
        """Observe a reload, a refusal, a retry or a routing choice, on whichever thread it was."""
