"""The kernel as plugins see it. This is a view: the runtime owns all the state."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

lazy import platformdirs

from .credentials import Credential
from .errors import LLMError, RouteMoved
from .generation import Generation
from .live import Reader
from .loops import Closable
from .operations import BaseRequest
from .results import Record
from .route_settings import RouteSettings
from .routes import Route
from .runtime import Runtime
from .sources import SettingsSource

_UNANNOUNCED_CHANGE_CHECK = 1.0  # seconds; the environment changes without notice


def default_home() -> Path:
    """`$LLMBAY_HOME`, else the platform's folder for llmbay's settings."""
    if chosen := os.environ.get("LLMBAY_HOME"):
        return Path(chosen).expanduser().absolute()

    return platformdirs.user_config_path("llmbay", appauthor=False)


@lru_cache(maxsize=4096)
def _holder_of(key_name: str) -> Route:
    """Sources of keys are asked on behalf of a route. This one leads nowhere."""
    return Route("secret", RouteSettings.model_construct(api_key_env=key_name))


@dataclass(frozen=True, repr=False)
class Destination:
    """Where an attempt went, or was about to go."""

    request: BaseRequest
    key: Credential | None


class Host:
    """The kernel as plugins see it. They get it in `llmbay_lifespan(host)` and as `call.host`."""

    def __init__(self, runtime: Runtime, home: str | os.PathLike[str] | None) -> None:
        self.home = Path(home).absolute() if home else default_home()
        """The folder for settings, keys and whatever else plugins store."""
        self._runtime, runtime.host = runtime, self

    @property
    def generation(self) -> Generation:
        """The live generation. Asking for it starts the kernel."""
        return self._runtime.generation

    def plugin[T](self, kind: type[T]) -> T | None:
        """This kernel's instance of a plugin class, if it has one."""
        instances = (plugin.instance for plugin in self.generation._parts)
        return next((found for found in instances if isinstance(found, kind)), None)

    def source(self, name: str, priority: int, reader: Reader | None = None) -> SettingsSource:
        """A handle for publishing settings. A source that reads with a delay gives `reader`."""
        return self._runtime.source(name, priority, reader)

    def set_fault(self, name: str, reason: str | None) -> None:
        """Show in `status().refused` that, say, a key file keeps its last good value."""
        self._runtime.live.set_fault(name, reason)

    def reload(self) -> None:
        """Have every plugin read now whatever it watches."""
        self._runtime.reload()

    def record(self, kind: str, message: str, *, level: int = logging.INFO, **data: Any) -> Record:
        """Log something that happened, and tell every observer."""
        return self._runtime.live.record(kind, message, level=level, **data)

    async def key(self, route: Route, request: BaseRequest | None = None) -> Credential | None:
        """The route's key as it is now, or None if it needs none.

        Raises `RouteMoved` if the live route has another URL or key name by the time that the
        key is found, since a key stored meanwhile is meant for the new endpoint.
        """
        return await self._runtime.started().keys.find(route, request)

    async def secret(self, name: str) -> Credential | None:
        """A key that is no route's, such as one that callers must show, or None if it is not set.

        It is paired with no endpoint, so it is never to be sent.
        """
        return await self._runtime.started().keys.first(_holder_of(name))

    async def key_origins(self, route: Route) -> tuple[str, ...] | None:
        """The origins to which the key of any route, live or not, is bound; None if it is not."""
        return await self._runtime.started().keys.origins(route)

    def account(self, request: BaseRequest) -> str | None:
        """Who may have a key of their own for this request. None stands for the route's keys."""
        if request.own and request.own.key:
            return f"key {request.own.key.fingerprint(b'account')[:16].hex()}"
        if request.tenant and (request.own or self.generation._keys_see_requests):
            return f"tenant {request.tenant}"
        return None

    def has_moved(self, route: Route) -> bool:
        """Whether the live route of that name has another URL or key name, or is gone."""
        return self._runtime.started().keys.has_moved(route)

    def refusal(self, route: Route) -> str | None:
        """Why a live route may not be where the latest settings mean it to be, if that is so."""
        return self._runtime.started().live.refusal(route.name)

    def keys_changed(self) -> None:
        """A key source says so here, which wakes whoever is in `wait_for_move`."""
        self._runtime.live.look_again()

    async def wait_for_move(self, error: LLMError, seconds: float) -> bool:
        """Sleep, but return True once the route that failed has another endpoint or key."""
        loop = asyncio.get_running_loop()
        end = loop.time() + seconds
        with self._runtime.keys.changed.listening() as woken:
            while not (error.destination and await self._goes_elsewhere(error.destination)):
                if (left := end - loop.time()) <= 0:
                    return False
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(left, _UNANNOUNCED_CHANGE_CHECK)):
                        await woken.wait()
                woken.clear()
        return True

    async def per_loop[C: Closable](self, factory: Callable[[], C]) -> C:
        """The running loop's own `factory()`, made once. The kernel calls its `aclose()`."""
        return await self._runtime.per_loop.get(factory)

    def per_kernel[T](self, factory: Callable[[], T]) -> T:
        """This kernel's own `factory()`, made once and dropped when the kernel closes."""
        held = self._runtime.per_kernel
        found: T = held[factory] if factory in held else held.setdefault(factory, factory())
        return found

    async def _goes_elsewhere(self, failed: Destination) -> bool:
        request = failed.request
        try:
            generation = self.generation
            moved = self.has_moved(request.route)
            route = generation.route(request.model) if moved else request.route
            key = await self.key(route, request)
        except RouteMoved:
            return True
        except LLMError:
            return False  # half of a move: the key for the new endpoint may be on its way
        now, then = (each and each.reveal() for each in (key, failed.key))
        return (route.base_url, now) != (request.route.base_url, then)
