"""The kernel as plugins see it: the live generation, keys, records and shared resources."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ._credentials import Secret, resolve_key
from ._errors import LLMError, RouteMoved
from ._forks import reset_after_fork
from ._generation import Generation
from ._lifecycle import Lifecycle, Setup
from ._live import Live
from ._loops import C, PerLoop, Signal
from ._reply import Record
from ._routes import Route
from ._settings import Section, Source
from ._status import Status

T = TypeVar("T")
_log = logging.getLogger("llmbay")
_UNANNOUNCED_CHANGE_CHECK = 1.0  # seconds; the environment changes without notice


def default_home() -> Path:
    """`$LLMBAY_HOME`, else the platform's folder for llmbay's settings."""
    if chosen := os.environ.get("LLMBAY_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_config_path("llmbay", appauthor=False)


def destination(route: Route, key: Secret | None) -> int:
    return hash((route.base_url, key and key.reveal()))


class Host:
    def __init__(self, setup: Setup) -> None:
        self.home = Path(setup.home).absolute() if setup.home else default_home()
        """The folder for settings, keys and whatever else plugins store."""
        self._live = Live(setup.settings or {}, self.record)
        self._lifecycle = Lifecycle(self, self._live, setup)
        self._per_loop, self._changed = PerLoop(), Signal()
        reset_after_fork(self)

    @property
    def generation(self) -> Generation:
        """The live generation. Asking for it starts the kernel."""
        if not self._lifecycle.running:
            self._lifecycle.start()
        assert self._live.generation
        return self._live.generation

    @property
    def sections(self) -> list[Section]:
        return [plugin.section for plugin in self.generation.shares if plugin.section]

    def plugin(self, kind: type[T]) -> T | None:
        """This kernel's instance of a plugin class, if it has one."""
        instances = (plugin.instance for plugin in self.generation.shares)
        return next((found for found in instances if isinstance(found, kind)), None)

    def publish(self, source: Source) -> None:
        """Make settings live. What is invalid is recorded and keeps its last good value."""
        self._live.publish(source)

    def refuse(self, source_name: str, reason: str) -> None:
        """Report that a source cannot be read. At start-up, this makes the kernel raise."""
        self._live.refuse(source_name, reason)

    def check(self, source: Source) -> dict[str, str]:
        """The sections that `publish` would refuse, with reasons. A conflict raises."""
        self._lifecycle.start()
        return self._live.check(source)

    def record(self, kind: str, message: str, *, level: int = logging.INFO, **data: Any) -> Record:
        """Log something that happened, and tell every observer."""
        record = Record(kind, message, data)
        if kind == "reload":
            self._changed.fire()
        _log.log(level, "%s", message)
        for plugin in self._live.plugins:
            try:
                plugin.ask("llmbay_record", record=record)
            except Exception:
                _log.exception("Plugin %r failed while observing a record", plugin.name)
        return record

    async def key(self, route: Route) -> Secret | None:
        """The route's key as it is now, or None if it needs none.

        Raises `RouteMoved` if the live route has another URL or key name by the time that the
        key is found, since a key stored meanwhile is meant for the new endpoint.
        """
        try:
            key = await resolve_key(route, self.generation.credentials)
        except LLMError:
            if not self.has_moved(route):
                raise
        else:
            if not self.has_moved(route):
                return key
        raise RouteMoved(f"Route {route.name!r} has changed. Take it from the live generation.")

    def has_moved(self, route: Route) -> bool:
        """Whether the live route of that name has another URL or key name, or is gone."""
        live = self.generation.routes.get(route.name)
        if live and live.is_outdated:
            live = self._built_again(live)
        return not live or (live.base_url, live.api_key_env) != (route.base_url, route.api_key_env)

    def _built_again(self, outdated: Route) -> Route | None:
        """A key is read from the environment at each attempt, so its URL has to follow it."""
        self._live.swap(None, None)
        route = self.generation.routes.get(outdated.name)
        if route is outdated and outdated.is_outdated:
            raise LLMError(
                f"{' or '.join(outdated.environment)} has changed, but route {outdated.name!r} "
                f"cannot follow it. Nothing was sent. {' '.join(self._status().refused.values())}",
                code="no_route",
            )
        return route

    def keys_changed(self) -> None:
        """A credential source says so here, to wake whoever is in `wait_for_move`."""
        self._changed.fire()

    async def wait_for_move(self, error: LLMError, seconds: float) -> bool:
        """Sleep, but return True once the route that failed has another endpoint or key."""
        loop = asyncio.get_running_loop()
        end, woken = loop.time() + seconds, self._changed.listen()
        try:
            while not await self._goes_elsewhere(error):
                if (left := end - loop.time()) <= 0:
                    return False
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(left, _UNANNOUNCED_CHANGE_CHECK)):
                        await woken.wait()
                woken.clear()
            return True
        finally:
            self._changed.forget(woken)

    async def _goes_elsewhere(self, error: LLMError) -> bool:
        if error.model is None or error.destination is None:
            return False
        try:
            route = self.generation.route(error.model)
            return destination(route, await self.key(route)) != error.destination
        except RouteMoved:
            return True
        except LLMError:
            return False  # half of a move: the key for the new endpoint may be on its way

    async def per_loop(self, factory: Callable[[], C]) -> C:
        """The running loop's own `factory()`, made once. The kernel calls its `aclose()`."""
        return await self._per_loop.get(factory)

    def _status(self) -> Status:
        return Status.of(self.generation, self._live.findings())

    def _reload(self) -> Status:
        for plugin in self.generation.shares:
            plugin.ask("llmbay_reload")
        self._live.swap(None, None)  # routes may also come from the environment
        return self._status()

    def after_fork(self) -> object:
        inherited = self._per_loop, self._lifecycle.abandon()
        self._per_loop, self._changed = PerLoop(), Signal()
        return inherited
