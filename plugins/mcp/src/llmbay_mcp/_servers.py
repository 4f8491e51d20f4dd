"""Keep one connection to each server in use, as the live settings describe it.

A connection that has died or been outdated takes no new call. It ends with the last call that it
has, and the next call makes a new one.
"""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from llmbay import Generation, LLMError

from ._errors import SessionLost
from ._loop import OwnLoop
from ._settings import ServerSettings
lazy from ._connection import Connection, Offer
lazy from ._results import Content

_SIGN_OF_LIFE = 5.0  # seconds
_ENDING_PATIENCE = 8.0  # seconds


class Servers:
    """The public methods are for any thread, and the others run on the loop."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._loop = OwnLoop(self._end_all)
        self._lock = threading.Lock()
        self._generation = -1
        self._settings: Mapping[str, ServerSettings] = {}
        self._latest: dict[str, Connection] = {}
        self._open: set[Connection] = set()

    def follow(self, generation: Generation) -> None:
        """Take the settings of `generation`, unless a newer one has come first."""
        with self._lock:
            if generation.number <= self._generation:
                return
            self._generation, self._settings = generation.number, generation.section("mcp").servers
        self._loop.post(self._retire_outdated)

    async def offers(self, server: str) -> list[Offer]:
        return await self._loop.run(partial(self._offers, server))

    async def call(self, server: str, offer: Offer, arguments: dict[str, Any]) -> Content:
        return await self._loop.run(partial(self._call, server, offer, arguments))

    def close(self) -> None:
        self._loop.close()

    async def _offers(self, server: str) -> list[Offer]:
        known = self._latest.get(server)
        if known and known.is_ready:
            await known.check(self._settings_of(server).start_timeout)
        async with self._connected(server) as (connection, _):
            return list(connection.offers.values())

    async def _call(self, server: str, offer: Offer, arguments: dict[str, Any]) -> Content:
        known = self._latest.get(server)
        if known and known.is_ready and known.may_be_stuck:
            await known.check(min(self._settings_of(server).timeout, _SIGN_OF_LIFE))
        with contextlib.suppress(SessionLost):  # the call was not run, so it can be sent again
            async with self._connected(server) as (connection, settings):
                return await connection.call(offer, arguments, settings.timeout)
        async with self._connected(server) as (connection, settings):
            return await connection.call(offer, arguments, settings.timeout)

    @contextlib.asynccontextmanager
    async def _connected(self, server: str) -> AsyncIterator[tuple[Connection, ServerSettings]]:
        if self._loop.closed:
            raise LLMError("The kernel was closed, and its MCP servers with it.", "connection")
        settings, connection = self._settings_of(server), self._latest.get(server)
        if connection and connection.identity != settings.identity:
            connection.retire()
        if connection is None or connection.is_retired:
            connection = Connection(server, settings, self._home, previous=connection)
            self._latest[server] = connection
            self._open.add(connection)
            connection.task.add_done_callback(lambda _: self._open.discard(connection))
        with connection.in_use():
            await connection.started()
            yield connection, settings

    def _settings_of(self, server: str) -> ServerSettings:
        known = self._settings
        if server not in known:
            others = f" The servers are: {', '.join(known)}." if known else ""
            raise LLMError(
                f"There is no MCP server {server!r}. Give its command or url in the settings, "
                f"under mcp.servers.{others}",
                code="invalid_request",
            )
        return known[server]

    def _retire_outdated(self) -> None:
        for server, connection in self._latest.items():
            settings = self._settings.get(server)
            if settings is None or settings.identity != connection.identity:
                connection.retire()

    async def _end_all(self) -> None:
        for connection in self._open:
            connection.end()
        # Callers' tasks too, so that each hears how its call ended.
        if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(tasks, timeout=_ENDING_PATIENCE)
