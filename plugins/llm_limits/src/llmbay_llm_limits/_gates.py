"""Wait at an attempt's gate, and settle up when the attempt ends.

There is a gate for each endpoint and account, while it has work to do.
"""

import contextlib
import threading
import weakref
from collections.abc import AsyncIterator

from llmbay import BaseRequest, Done, Event, Host, LLMError, Next, RouteMoved

from ._gate import Gate
from ._shared import SharedPaces

_ALWAYS_KEPT = 256


class Gates:
    def __init__(self, host: Host, shared: SharedPaces) -> None:
        self._host, self._shared = host, shared
        self._lock = threading.Lock()
        # A gate lives while an attempt holds it or it is kept, so no name ever has two.
        self._alive: weakref.WeakValueDictionary[str, Gate] = weakref.WeakValueDictionary()
        self._kept: set[Gate] = set()
        self._sweep_at = _ALWAYS_KEPT

    async def limited(self, request: BaseRequest, call_next: Next) -> AsyncIterator[Event]:
        gate = await self._gate_for(request)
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
            self._kept.add(gate)  # for the pace and the pause that the attempt leaves behind

    async def _gate_for(self, request: BaseRequest) -> Gate:
        route = request.route
        # By origin too, so that calls which hang on an old endpoint do not hold up the new one.
        name = f"{route.name}:{route.origin}"
        account = await self._account(request)
        if route.settings.endpoints or route.is_callers:
            name = f"{route.name}:{route.base_url}:{account or route.api_key_env}"
        elif account:
            name += f":{account}"
        with self._lock:
            if (gate := self._alive.get(name)) is None:
                self._sweep()
                gate = self._alive[name] = Gate(name, self._host, self._shared)
        return gate

    def _sweep(self) -> None:
        if len(self._kept) > self._sweep_at:
            for gate in self._kept.copy():
                self._kept.discard(gate)
                if gate.holds_back():
                    self._kept.add(gate)
            self._sweep_at = _ALWAYS_KEPT + 2 * len(self._kept)

    async def _account(self, request: BaseRequest) -> str | None:
        """Tenants who are served on one key share its limits, as they do at the server."""
        account = self._host.account(request)
        if account is None or request.own:
            return account
        theirs = await self._identity(request, request)
        return None if theirs == await self._identity(request, None) else theirs

    async def _identity(self, request: BaseRequest, asker: BaseRequest | None) -> str:
        with contextlib.suppress(LLMError):  # The kernel raises it again before sending.
            if key := await self._host.key(request.route, asker):
                return f"key {key.fingerprint(b'account')[:16].hex()}"
        return "no key"
