"""Find a route's key, and let it go only to an endpoint that somebody paired it with.

A bound key goes to its origins alone. An unbound key goes where its route points, but one that
changes while the route's settings stand refused may be meant for the endpoint in those settings,
so it is held back. Every source of keys and of settings passes through here.
"""

import contextlib
import logging
import time
from typing import Any

import msgspec

from .credentials import Credential, Secret
from .errors import LLMError, RouteMoved
from .live import Live
from .loops import Signal
from .operations import BaseRequest
from .plugins import Hook
from .routes import Route

_WAIT_FOR_OTHER_HALF = 90.0  # seconds; two Kubernetes mounts can arrive a minute apart
_MOST_PAIRS = 50_000
_Place = tuple[str, int | None]


class _Slot(msgspec.Struct, frozen=True):
    """One source's key for one endpoint of one route."""

    source: str
    route: str
    base_url: str | None
    name: str
    account: bytes = b""
    """Set if the source sees the request, so that no caller's key stands in for another's."""


class Keys:
    def __init__(self, live: Live) -> None:
        self.changed = Signal()
        self.stranded: dict[_Place, tuple[float, str]] = {}
        """For each route whose key is bound elsewhere since it last worked: since when, and why."""
        self._live = live
        self._pairs: dict[_Slot, Credential] = {}
        self._held_back: set[_Slot] = set()
        self._worked_at: dict[_Place, float] = {}
        self._changed_at = 0.0
        self._pairings: set[tuple[str, str | None, str | None]] = set()

    async def find(self, route: Route, request: BaseRequest | None) -> Credential | None:
        """Raises `RouteMoved` if the route has changed by the time that its key is found."""
        name = route.api_key_env
        try:
            if request and request.own:
                key = request.own.key_for(route)
            else:
                key = await self._search(route, name, request) if name else None
        except LLMError:
            self._refuse_if_moved(route)
            raise
        self._refuse_if_moved(route)
        return key

    async def origins(self, route: Route) -> tuple[str, ...] | None:
        key = None if route.settings.auth else await self.first(route)
        return key.origins if key else None

    async def first(self, route: Route) -> Credential | None:
        for source in self._live.generation._key_sources if route.api_key_env else ():
            if key := await _ask(source, route, None):
                return key
        return None

    def has_moved(self, route: Route) -> bool:
        live = self._live.generation.routes.get(route.name)
        if live and live.environment and live.is_outdated:
            live = self._built_again(live)
        if not live or route.is_callers:
            return not live
        if route.chosen_from and route.position is None:  # a plugin's own choice
            route = route.chosen_from
        return (route.base_url, route.api_key_env) not in live._positions

    def take_stock(self) -> None:
        """After a change, pair the keys that are at hand: a refusal may come before any request."""
        self._changed_at = time.monotonic()
        routes = [
            each for route in self._live.generation.routes.values() for each in route.endpoints
        ]
        for place in {*self.stranded} - {_place(route) for route in routes if route.api_key_env}:
            self.stranded.pop(place, None)
        # A route that comes back must not find a key that has been replaced or revoked meanwhile.
        pairings = {(route.name, route.base_url, route.api_key_env) for route in routes}
        if moved := {name for name, _, _ in self._pairings - pairings}:
            for slot in [slot for slot in [*self._pairs] if slot.route in moved]:
                self._pairs.pop(slot, None)
        self._pairings = pairings
        found: dict[_Slot, Credential | None] = {}
        for route in routes:
            found |= self._peek(route, route.api_key_env) if route.api_key_env else {}
        # Asked after the keys were read, so that none of them is newer than the settings.
        is_current = all(reader.is_current() for reader in [*self._live.readers.values()])
        for slot, key in found.items():
            if key is None or key.origins is not None:
                self._pairs.pop(slot, None)
            elif is_current and not self._live.refusal(slot.route):
                self._pair(slot, key)
        self.changed.fire()

    def _peek(self, route: Route, name: str) -> dict[_Slot, Credential | None]:
        found: dict[_Slot, Credential | None] = {}
        with contextlib.suppress(Exception):  # what is not at hand is left to the next request
            for peek in self._live.generation._key_peeks:
                key = _as_credential(peek(name=name, origin=route.origin, route=route), name)
                if key and not any(found.values()):
                    self._bound_elsewhere(route, key, keep_track=True)
                found[_Slot(peek.plugin, route.name, route.base_url, name)] = key
        return found

    async def _search(
        self, route: Route, name: str, request: BaseRequest | None
    ) -> Credential | None:
        refusal = None
        for source in self._live.generation._key_sources:
            key = await _ask(source, route, request)
            is_personal = "request" in source.argument_names
            account = key.fingerprint() if key and is_personal else b""
            slot = _Slot(source.plugin, route.name, route.base_url, name, account)
            if key is None or key.origins is not None:
                self._pairs.pop(slot, None)
            elif (last := self._pairs.get(slot)) is None or last._identity != key._identity:
                if refusal := await self._refusal_of(route):
                    key = last and self._hold_back(slot, last, refusal)
                else:
                    self._pair(slot, key)
            if key:
                self._admit(route, key, request, not is_personal and route.position is not None)
                return key
            if refusal and is_personal:
                break  # a later source would have this caller's request go out on another's key
        if refusal:
            raise _missing(
                f"The key {name} may be meant for an endpoint in settings that stand refused. "
                f"Nothing was sent. Mend the settings, or bind the key to {route.origin}. {refusal}"
            )
        if route.settings.auth:
            raise _missing(
                f"Route {route.name!r} has `auth: {route.settings.auth}`, but no installed plugin "
                "signs in that way. llmbay-cloud-auth has aws, entra and google."
            )
        if route.key_optional:
            return None
        raise _missing(
            f"Route {route.name!r} needs the key {name}, which is not set. Export {name}, or store "
            f"it with `llmbay keys set {name}`."
        )

    async def _refusal_of(self, route: Route) -> str | None:
        for reader in [*self._live.readers.values()]:
            await reader.catch_up()
        with self._live.lock:
            self._refuse_if_moved(route)
            return self._live.refusal(route.name)

    def _pair(self, slot: _Slot, key: Credential) -> None:
        with self._live.lock:
            self._pairs.pop(slot, None)
            self._pairs[slot] = key
            self._held_back.discard(slot)
            if len(self._pairs) > _MOST_PAIRS:
                self._pairs.pop(next(iter(self._pairs)), None)

    def _hold_back(self, slot: _Slot, last: Credential, refusal: str) -> Credential:
        if slot not in self._held_back:
            self._held_back.add(slot)
            message = (
                f"The key {slot.name} has changed while its route's settings stand refused, so the "
                f"earlier key stays in use. Mend the settings, or bind the new key. {refusal}"
            )
            self._live.record("key_held", message, level=logging.WARNING, name=slot.name)
        return last

    def _admit(self, route: Route, key: Credential, request: BaseRequest | None, own: bool) -> None:
        """Raise unless the key may go there. If the route just worked, retry waits for the rest."""
        # A route that has moved meanwhile says nothing about the live one.
        if key.origins is not None and route.origin not in key.origins:
            self._refuse_if_moved(route)
        if not (fault := self._bound_elsewhere(route, key, keep_track=own)):
            return
        error, now = _missing(f"Nothing was sent. {fault}"), time.monotonic()
        if own and (stranded := self.stranded.get(_place(route))):
            wait = stranded[0] + _WAIT_FOR_OTHER_HALF - now
            if request and request.deadline is not None:
                wait = min(wait, 0.9 * (request.deadline - now))  # which leaves time for a last try
            if wait > 0:
                error.retryable, error.retry_after = True, wait
        raise error

    def _bound_elsewhere(self, route: Route, key: Credential, keep_track: bool) -> str | None:
        if key.origins is None or route.origin in key.origins:
            if keep_track:
                self._worked_at[place := _place(route)] = time.monotonic()
                self.stranded.pop(place, None)
            return None
        name = route.api_key_env
        last = (
            f"take this one along with `llmbay routes set {route.name} --base-url URL --keep-key`"
        )
        if route.settings.endpoints:
            last = "name another key for this endpoint"
        fault = (
            f"Route {route.name!r} points at {route.origin or 'no URL'}, but {name} is only for "
            f"{', '.join(key.origins) or 'no origin'}. Correct the route's base_url, add a key "
            f"with `llmbay keys set {name} --for {route.origin or 'URL'}`, or {last}. {key.advice}"
        ).strip()
        if keep_track and (worked_at := self._worked_at.pop(_place(route), None)):
            since = self._changed_at if self._changed_at > worked_at else time.monotonic()
            self.stranded[_place(route)] = since, fault
            self._live.record("key_elsewhere", fault, level=logging.WARNING, route=route.name)
        return fault

    def _refuse_if_moved(self, route: Route) -> None:
        if self.has_moved(route):
            message = f"Route {route.name!r} has changed. Take it from the live generation."
            raise RouteMoved(message) from None

    def _built_again(self, outdated: Route) -> Route | None:
        """A key is read from the environment at each attempt, so its URL has to follow it."""
        self._live.swap()
        route = self._live.generation.routes.get(outdated.name)
        if route is outdated and outdated.is_outdated:
            raise LLMError(
                f"{' or '.join(outdated.environment)} has changed, but route {outdated.name!r} "
                f"cannot follow it. Nothing was sent. {self._live.refusal(outdated.name) or ''}",
                code="no_route",
            )
        return route


def _place(route: Route) -> _Place:
    """What stays the same when a route, or one endpoint in its list, is given another URL."""
    return route.name, route.position


async def _ask(source: Hook, route: Route, request: BaseRequest | None) -> Credential | None:
    name = route.api_key_env
    try:
        found = source(name=name, origin=route.origin, route=route, request=request)
        if hasattr(found, "__await__"):
            found = await found
        return _as_credential(found, name)
    except LLMError:
        raise
    except Exception as error:
        kind = type(error).__name__
    # Raised out here and without the source's own words, since those may hold a key.
    raise _missing(
        f"The key source {source.plugin!r} failed with {kind} when asked for {name}. Nothing was "
        "sent. Check that plugin, and the store that it reads."
    )


def _as_credential(found: Any, name: str | None) -> Credential | None:
    if found is None:
        return None
    if not isinstance(found, Credential):
        found = Credential(found.reveal() if isinstance(found, Secret) else found)
    key: Credential = found
    if not key.fits_a_header():
        raise _missing(
            f"The key {name} has a line break or another character that cannot go in a header. "
            "Nothing was sent. Copy the key again."
        )
    return key if key.reveal() or key.auth else None


def _missing(message: str) -> LLMError:
    return LLMError(message, code="missing_credential")
