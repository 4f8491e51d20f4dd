"""Find a key for each attempt: credentials.yaml, then .env files, then the keyring.

Settings and keys are separate files, and saves to them take effect in the order they were made.
Each lookup checks the key files, so new settings never meet an older key; and a new key is held
back until the settings have been checked, so it never meets older settings.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from pathlib import Path

from llmbay import Generation, Host, Source, hookimpl
from llmbay_files import Reading, WatchedFile, watched_at, watching

from ._formats import Entries, key_for, parse_credentials, parse_dotenv, unavailable
from ._keyring import KeyringCache
from ._places import FILE_NAME, dotenv_paths


class _KeyFile:
    def __init__(
        self,
        host: Host,
        path: Path,
        parse: Callable[[str, Path], Entries | None],
        private: bool = False,
    ) -> None:
        self.file: WatchedFile[Entries] = WatchedFile(
            path, lambda text: parse(text, path), self._changed, private=private
        )
        self.released: Reading[Entries] | None = None
        """The reading that the settings are known to have caught up with."""
        self._host, self._label = host, FILE_NAME if private else str(path)
        self._last_sound: Generation | None = None
        self._refused = False

    def _changed(self, reading: Reading[Entries]) -> None:
        # With nothing good to keep, the fault is for the requests that need a key to report.
        if reading.fault and reading.value is not None:
            self._refused = True
            self._host.refuse(self._label, reading.fault)
        elif self._refused:
            self._refused = False
            self._host.publish(Source(self._label, {}))  # which withdraws the refusal
        self._host.keys_changed()

    def find(
        self, reading: Reading[Entries], name: str, origin: str | None, generation: Generation
    ) -> str | None:
        stored = reading.value.get(name) if reading.value else None
        if reading.fault is None:
            self._last_sound = generation
        elif reading.value is None or (
            not isinstance(stored, dict) and self._has_moved(name, origin, generation)
        ):
            # The edit that was refused may well hold the key for the new endpoint.
            raise unavailable(name, reading.fault)
        return None if stored is None else key_for(name, origin, stored, self.file.path)

    def _has_moved(self, name: str, origin: str | None, now: Generation) -> bool:
        def urls(generation: Generation) -> set[str | None]:
            routes = generation.routes.values()
            return {r.base_url for r in routes if (r.api_key_env, r.origin) == (name, origin)}

        if self._last_sound is None:
            return now.number > 1
        return not urls(now) <= urls(self._last_sound)


class LocalCredentials:
    _host: Host

    def __init__(self) -> None:
        self._files: list[_KeyFile] = []

    @hookimpl
    def llmbay_lifespan(self, host: Host) -> AbstractContextManager[None]:
        if self._files and host is self._host:  # a forked child keeps the last good keys
            for source in self._files:
                source.file.after_fork()
        else:
            self._host = host
            own = _KeyFile(host, host.home / FILE_NAME, parse_credentials, private=True)
            self._files = [own, *(_KeyFile(host, p, parse_dotenv) for p in dotenv_paths(host.home))]
            own.file.read_now()
        self._keyring = KeyringCache(host)
        return watching(self._files[0].file)

    @hookimpl
    def llmbay_reload(self) -> None:
        self._keyring.forget()
        self._files[0].file.read_now()
        self._host.keys_changed()

    @hookimpl
    def llmbay_credential(
        self, name: str, origin: str | None
    ) -> str | Awaitable[str | None] | None:
        generation = self._host.generation
        for source in self._files:
            if (
                not source.file.is_current()
                or (reading := source.file.reading) is not source.released
            ):
                return self._find_after_changes(name, origin, generation)
            if key := source.find(reading, name, origin, generation):
                return key
        return self._keyring.find(name, origin, generation)

    async def _find_after_changes(
        self, name: str, origin: str | None, generation: Generation
    ) -> str | None:
        for source in self._files:
            await source.file.catch_up()
            if (reading := source.file.reading) is not source.released:
                for settings in watched_at(self._host.home / "settings.yaml"):
                    await settings.catch_up()
                source.released = reading
            if key := source.find(reading, name, origin, generation):
                return key
        return await self._keyring.find(name, origin, generation)
