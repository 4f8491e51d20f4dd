"""The hooks. A plugin implements any of them, and may leave out arguments that it does not use.

Each operation adds one more, which answers an attempt on one of the plugin's own routes. Chat's is
`llmbay_stream(call)`, and that of embeddings is `llmbay_embed(call)`.
"""

from collections.abc import Awaitable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import pluggy

from .call import Endpoint, EndpointChoice
from .credentials import Secret
from .facts import ModelFacts
from .host import Host
from .middleware import Middleware
from .operations import BaseRequest, Operation
from .results import Record
from .routes import Route
from .settings import Section

hookspec = pluggy.HookspecMarker("llmbay")
hookimpl = pluggy.HookimplMarker("llmbay")
"""Marks a function or a method as one of llmbay's hooks."""
Key = str | Secret | None


class Hooks(Protocol):
    """A plugin implements any of these, and may leave out arguments that it does not use."""

    @hookspec
    def llmbay_settings(self) -> Section:
        """The plugin's section. Asked once."""

    @hookspec
    def llmbay_operations(self) -> Iterable[Operation]:
        """The kinds of call that the plugin adds, each with its hook. Asked once."""

    @hookspec
    def llmbay_routes(self, settings: Any) -> Iterable[Route]:
        """The plugin's routes, for each generation. Raising ValueError refuses its section."""

    @hookspec
    async def llmbay_models(self, endpoint: Endpoint) -> Mapping[str, ModelFacts]:
        """The models that one of the plugin's own routes offers now."""

    @hookspec
    def llmbay_endpoint(self, route: Route, request: BaseRequest) -> EndpointChoice | None:
        """Where this attempt goes, or None to leave that to the next plugin, or to the route."""

    @hookspec
    def llmbay_endpoint_trouble(self, route: Route) -> str | None:
        """For `status`: why calls pass over one of a route's `endpoints`, if they do."""

    @hookspec
    def llmbay_credential(
        self, name: str, origin: str | None, route: Route, request: BaseRequest | None
    ) -> Key | Awaitable[Key]:
        """A key, or None to let the next source answer. Raising ends the search."""

    @hookspec
    def llmbay_peek_credential(self, name: str, origin: str | None, route: Route) -> Key:
        """The same answer from memory, asked on each change. Raise if it is not at hand."""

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
