"""Hold back a key that changes in the environment, as one that changes in a file is."""

from __future__ import annotations

import os
from collections.abc import Awaitable

from llmbay import Generation, Host, Record, Secret, hookimpl
from llmbay_settings_file import SettingsFile

from ._pairs import Pairs, Want


class EnvironmentKeys:
    _host: Host

    @hookimpl
    def llmbay_lifespan(self, host: Host) -> None:
        if host is not getattr(self, "_host", None):  # a forked child keeps the last good keys
            self._host, self._pairs = host, Pairs(host)
            self._before: Generation | None = None

    @hookimpl
    def llmbay_record(self, record: Record) -> None:
        """Pair each new endpoint with its key now: a refusal may come before its first request."""
        if record.kind == "reload":
            before, now = self._before, self._host.generation
            self._before = now
            known = before.routes.values() if before else ()
            endpoints = {(route.api_key_env, route.base_url) for route in known}
            for route in now.routes.values():
                name = route.api_key_env
                if name and (name, route.base_url) not in endpoints and (key := _read(name)):
                    self._pairs.pair(Want(name, route.origin), key, now)

    # Both, to come after every other `tryfirst` source and just before the kernel's own lookup.
    @hookimpl(tryfirst=True, trylast=True)
    def llmbay_credential(self, name: str, origin: str | None) -> str | Awaitable[str] | None:
        want, key = Want(name, origin), _read(name)
        if key is None:
            self._pairs.forget(want)
            return None
        if self._pairs.renew(want, key, self._host.generation):
            return key.reveal()
        settings = self._host.plugin(SettingsFile)
        return self._after_change(want, key, settings) if settings else None

    async def _after_change(self, want: Want, key: Secret, settings: SettingsFile) -> str:
        return self._pairs.choose(want, key, await settings.latest_save(), None)


def _read(name: str) -> Secret | None:
    value = os.environ.get(name, "").strip()
    return Secret(value) if value else None
