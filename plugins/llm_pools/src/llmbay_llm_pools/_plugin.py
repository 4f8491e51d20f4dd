"""The hooks. A plain route is left alone, unless somebody has another model to go to."""

import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping

from llmbay import (
    BaseRequest,
    EndpointChoice,
    Event,
    Host,
    LLMError,
    Middleware,
    Next,
    Relay,
    Route,
    Section,
    hookimpl,
)

from ._settings import HealthPolicy
lazy from ._balancer import Balancer
lazy from ._load import Member, Pool


class WatchHealth:
    """In a request's context, it has the health of a plain route kept, as a pool's always is."""


class Pools:
    """The plugin that shares calls among a route's endpoints, and keeps their health."""

    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("health", HealthPolicy)

    @hookimpl
    def llmbay_lifespan(self, host: Host) -> None:
        self._host, self._lock = host, threading.Lock()
        self._made: Balancer | None = None

    @property
    def _balancer(self) -> Balancer:
        """Made on first use, so that a program without pools does not import it."""
        with self._lock:
            self._made = self._made or Balancer(self._host)
            return self._made

    @hookimpl(trylast=True)
    def llmbay_endpoint(self, route: Route, request: BaseRequest) -> EndpointChoice | None:
        if route.settings.endpoints or WatchHealth in request.context:
            return self._balancer.choose(route, request)
        return None

    @hookimpl
    def llmbay_endpoint_trouble(self, route: Route) -> str:
        return self._made.describe(route) if self._made else ""

    @hookimpl
    def llmbay_middleware(self, routes: Mapping[str, Route]) -> list[Middleware]:
        if not any(route.settings.endpoints for route in routes.values()):
            return []
        return [Middleware("pools", self._run, phase="send", operations=["*"])]

    def _run(self, request: BaseRequest, call_next: Next) -> AsyncIterator[Event]:
        route = request.route
        pool = self._balancer.pools.get(route.name) if route.settings.endpoints else None
        if pool and (member := pool.member_at(route)):
            return Relay(_listen, pool, member, call_next(request))
        return call_next(request)


async def _listen(
    relay: Relay, pool: Pool, member: Member, events: AsyncIterator[Event]
) -> AsyncGenerator[Event]:
    """Time the wait for the first event. This is inside limits, so a queue there is no silence."""
    member.note_sent(relay, sent_at := time.monotonic())
    try:
        first = await anext(events, None)
        pool.note_answered(member, relay, sent_at)
    except LLMError as error:
        if error.code != "timeout":
            member.note_heard(relay, time.monotonic())
        raise
    finally:
        member.note_given_up(relay, time.monotonic())
    relay.hand_over(events)
    if first is not None:
        yield first


def why_passed_over(host: Host, request: BaseRequest) -> str | None:
    """Why no endpoint of the request's model is worth trying now, or None if one is."""
    pools, route = host.plugin(Pools), host.generation.routes.get(request.model.partition("/")[0])
    if pools is None or route is None or (request.own and request.own.base_url):
        return None
    return pools._balancer.why_passed_over(route, request)
