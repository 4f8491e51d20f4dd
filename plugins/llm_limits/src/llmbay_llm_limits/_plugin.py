"""The middleware: wait at the route's gate, and settle up when the attempt ends."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import model_validator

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
    Settings,
    hookimpl,
)

from ._gates import Gates
from ._policy import LimitPolicy
from ._shared import SharedPace


class _NoSettings(Settings):
    @model_validator(mode="before")
    @classmethod
    def _point_to_routes(cls, given: Any) -> Any:
        if given:
            raise ValueError("limits belong to a route; move this under one, such as `openai:`")
        return given


class Limits:
    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("limits", _NoSettings, {"limits": Annotated[LimitPolicy, ANSWER_NEUTRAL]})

    @hookimpl
    @contextmanager
    def llmbay_lifespan(self, host: Host) -> Iterator[None]:
        self._host = host
        self._gates = Gates(host, self._pace_at)
        shared: dict[str, SharedPace] = {}
        self._shared = shared
        yield
        while shared:
            shared.popitem()[1].close()

    @hookimpl
    def llmbay_middleware(self, routes: Mapping[str, Route]) -> list[Middleware]:
        if not any(route.settings.plugin_key("limits") for route in routes.values()):
            return []
        return [Middleware("limits", self._run, phase="limit", operations=["*"])]

    def _run(self, request: BaseRequest, call_next: Next) -> AsyncIterator[Event]:
        route = request.route
        if route.settings.plugin_key("limits") is None:
            return call_next(request)
        return _limited(self._gates, request, call_next)

    def _pace_at(self, url: str) -> SharedPace:
        return self._shared.get(url) or self._shared.setdefault(url, SharedPace(url, self._host))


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
        elif error.code in ("missing_credential", "unsupported"):  # nothing was sent
            gate.amend(ticket, requests=0, tokens=0)
        elif 400 <= (error.status or 0) < 500:  # turned away before the model ran
            gate.amend(ticket, requests=1, tokens=0)
        raise
    finally:
        gate.leave(ticket)
        gates.keep(gate)
