"""The middleware: wait at the route's gate, and settle up when the attempt ends."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Annotated

from llmbay import (
    ANSWER_NEUTRAL,
    BaseRequest,
    Done,
    Event,
    Host,
    LLMError,
    Middleware,
    Next,
    Route,
    RouteMoved,
    Section,
    hookimpl,
)

from ._gates import Gates
from ._policy import LimitPolicy
from ._shared import SharedPace
from ._tenant_policy import LimitsSettings
from ._tenants import TenantGates

_BENEATH_ALL_SETTINGS = -100


class Limits:
    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("limits", LimitsSettings, {"limits": Annotated[LimitPolicy, ANSWER_NEUTRAL]})

    @hookimpl
    @contextmanager
    def llmbay_lifespan(self, host: Host) -> Iterator[None]:
        self._host = host
        self._tenants = TenantGates(host)
        self._gates = Gates(host, self._pace_at)
        shared: dict[str, SharedPace] = {}
        self._shared = shared
        yield
        while shared:
            shared.popitem()[1].close()

    @hookimpl
    def llmbay_middleware(
        self, settings: LimitsSettings, routes: Mapping[str, Route]
    ) -> Iterator[Middleware]:
        if settings.tenants is not None or settings.default_tenant:
            run = partial(self._run_for_tenant, settings)
            yield Middleware("tenant_limits", run, phase="request", operations=["*"])
        if any(route.settings.plugin_key("limits") for route in routes.values()):
            yield Middleware("limits", self._run, phase="limit", operations=["*"])

    def _run_for_tenant(
        self, settings: LimitsSettings, request: BaseRequest, call_next: Next
    ) -> AsyncIterator[Event]:
        return self._tenants.run(settings, request, call_next)

    def _run(self, request: BaseRequest, call_next: Next) -> AsyncIterator[Event]:
        route = request.route
        if route.settings.plugin_key("limits") is None:
            return call_next(request)
        return _limited(self._gates, request, call_next)

    def _pace_at(self, url: str) -> SharedPace:
        return self._shared.get(url) or self._shared.setdefault(url, SharedPace(url, self._host))


def enable_tenant_limits(host: Host) -> None:
    """Have `TenantLimits` in `context=` heeded, also while the settings limit no tenant."""
    host.source("limits defaults", _BENEATH_ALL_SETTINGS).publish({"limits": {"tenants": {}}})


async def _limited(gates: Gates, request: BaseRequest, call_next: Next) -> AsyncIterator[Event]:
    gate = await gates.gate_for(request)
    ticket = await gate.enter(request)
    slot = ticket.slot
    try:
        async for event in call_next(request):
            if type(event) is Done:
                gate.settle(ticket, event.reply.usage)
                gate.leave(ticket)  # whoever reads Done may call again before closing this
            slot.with_reader = True
            yield event
            slot.with_reader, slot.silent_since = False, None
    except RouteMoved:
        gate.amend(ticket, requests=0, tokens=0)
        raise
    except LLMError as error:
        if error.code == "rate_limit" and error.retry_after:
            gate.pause(request, error, error.retry_after)
        if error.reply:
            gate.settle(ticket, error.reply.usage)
        elif not error.reached_server or error.code in ("missing_credential", "unsupported"):
            gate.amend(ticket, requests=0, tokens=0)
        elif 400 <= (error.status or 0) < 500:  # turned away before the model ran
            gate.amend(ticket, requests=1, tokens=0)
        raise
    finally:
        gate.leave(ticket)
        gates.keep(gate)
