"""The hooks. The gates are not imported until a call meets a limit."""

import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Annotated

from llmbay import (
    ANSWER_NEUTRAL,
    BaseRequest,
    Event,
    Host,
    Middleware,
    Next,
    Route,
    Section,
    hookimpl,
)

from ._policy import LimitPolicy
from ._tenant_policy import LimitsSettings
lazy from ._gates import Gates
lazy from ._shared import SharedPaces
lazy from ._tenants import TenantGates

_BENEATH_ALL_SETTINGS = -100


class _AllGates:
    def __init__(self, host: Host) -> None:
        self.shared = SharedPaces(host)
        self.of_routes, self.of_tenants = Gates(host, self.shared), TenantGates(host, self.shared)


class Limits:
    """The plugin that keeps calls within the limits of routes and tenants."""

    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("limits", LimitsSettings, {"limits": Annotated[LimitPolicy, ANSWER_NEUTRAL]})

    @hookimpl
    @contextmanager
    def llmbay_lifespan(self, host: Host) -> Iterator[None]:
        self._host, self._lock = host, threading.Lock()
        self._made: _AllGates | None = None
        yield
        if self._made:
            self._made.shared.close()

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
        if settings.limits_of(request) is None:
            return call_next(request)
        return self._gates().of_tenants.limited(request, call_next)

    def _run(self, request: BaseRequest, call_next: Next) -> AsyncIterator[Event]:
        if request.route.settings.plugin_key("limits") is None:
            return call_next(request)
        return self._gates().of_routes.limited(request, call_next)

    def _gates(self) -> _AllGates:
        with self._lock:
            self._made = self._made or _AllGates(self._host)
            return self._made


def enable_tenant_limits(host: Host) -> None:
    """Have `TenantLimits` in `context=` heeded, also while the settings limit no tenant."""
    host.source("limits defaults", _BENEATH_ALL_SETTINGS).publish({"limits": {"tenants": {}}})
