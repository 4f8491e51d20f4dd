"""Find a key for each attempt: credentials.yaml, then .env files, then the keyring.

Settings and keys are separate files, and saves to them take effect in the order they were made.
Each lookup checks the key files, so new settings never meet an older key; and a new key is held
back until the settings have been checked, so it never meets older settings.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from llmbay import Generation, Host, Record, Secret, Source, hookimpl
from llmbay_files import FileError, Reading, WatchedFile, watching
from llmbay_settings_file import Save, SettingsFile

from ._formats import Entries, Stored, bound_key, parse_credentials, parse_dotenv, unavailable
from ._keyring import WHERE, KeyringCache
from ._pairs import Pairs, Want
from ._places import FILE_NAME, dotenv_paths


class _KeyFile:
    def __init__(
        self,
        host: Host,
        path: Path,
        parse: Callable[[str, Path], Entries | None],
        settings_now: Callable[[], Save | None],
        private: bool = False,
    ) -> None:
        self.file: WatchedFile[Entries] = WatchedFile(
            path, lambda text: parse(text, path), self._changed, private=private
        )
        self.latest: tuple[Reading[Entries], Save | None] = self.file.reading, None
        """What it holds, and how the settings stood when that was read."""
        self.released: Reading[Entries] | None = None
        """The reading that the settings are known to have caught up with."""
        self._host, self._label = host, FILE_NAME if private else str(path)
        self._settings_now = settings_now
        self._last_sound: Generation | None = None
        self._refused = False
        self.file.read_now()

    def _changed(self, reading: Reading[Entries]) -> None:
        self.latest = reading, self._settings_now()
        # With nothing good to keep, the fault is for the requests that need a key to report.
        if reading.fault and reading.value is not None:
            self._refused = True
            self._host.refuse(self._label, reading.fault)
        elif self._refused:
            self._refused = False
            self._host.publish(Source(self._label, {}))  # which withdraws the refusal
        self._host.keys_changed()

    def find(self, reading: Reading[Entries], want: Want, generation: Generation) -> Stored | None:
        stored = reading.value.get(want.name) if reading.value else None
        if reading.fault is None:
            self._last_sound = generation
        elif reading.value is None or (
            not isinstance(stored, dict) and self._has_moved(want, generation)
        ):
            # The edit that was refused may well hold the key for the new endpoint.
            raise unavailable(want.name, reading.fault)
        if isinstance(stored, FileError):
            raise unavailable(want.name, str(stored))
        return stored

    def _has_moved(self, want: Want, now: Generation) -> bool:
        return want.has_moved(self._last_sound, now) if self._last_sound else now.number > 1


class LocalCredentials:
    _host: Host

    def __init__(self) -> None:
        self._files: list[_KeyFile] = []
        self._settings: SettingsFile | None = None

    @hookimpl
    def llmbay_lifespan(self, host: Host) -> AbstractContextManager[None]:
        if self._files and host is self._host:  # a forked child keeps the last good keys
            for source in self._files:
                source.file.after_fork()
        else:
            self._host, self._pairs, self._begun = host, Pairs(host), False
            now, home = self._settings_now, host.home
            self._files = [
                _KeyFile(host, home / FILE_NAME, parse_credentials, now, private=True),
                *(_KeyFile(host, path, parse_dotenv, now) for path in dotenv_paths(home)),
            ]
        self._keyring = KeyringCache(host)
        return watching(self._files[0].file)

    @hookimpl
    def llmbay_record(self, record: Record) -> None:
        if record.kind == "reload":
            self._settings = self._host.plugin(SettingsFile)
            if not self._begun:
                self._begun = True
                self._pair_first_keys(self._host.generation)

    @hookimpl
    def llmbay_reload(self) -> None:
        self._keyring.forget()
        self._files[0].file.read_now()
        self._host.keys_changed()

    @hookimpl
    def llmbay_credential(
        self, name: str, origin: str | None
    ) -> str | Awaitable[str | None] | None:
        want, generation = Want(name, origin), self._host.generation
        for source in self._files:
            if not source.file.is_current() or (reading := source.latest[0]) is not source.released:
                break
            stored = source.find(reading, want, generation)
            if isinstance(stored, Secret):
                if self._pairs.renew(want, stored, generation):
                    return stored.reveal()
                break
            if stored is not None:
                return self._bound(want, stored, source.file.path)
        return self._find_after_changes(want, generation)

    async def _find_after_changes(self, want: Want, generation: Generation) -> str | None:
        for source in self._files:
            await source.file.catch_up()
            reading, settings_then = source.latest
            if reading is not source.released and self._settings:
                await self._settings.latest_save()
            source.released = reading
            if (stored := source.find(reading, want, generation)) is not None:
                return await self._release(want, stored, source.file.path, settings_then)
        if (stored := await self._keyring.find(want.name, want.origin, generation)) is not None:
            return await self._release(want, stored, WHERE, None)
        self._pairs.forget(want)
        return None

    async def _release(
        self, want: Want, stored: Stored, where: object, settings_then: Save | None
    ) -> str:
        if not isinstance(stored, Secret):
            return self._bound(want, stored, where)
        if not self._settings or self._pairs.renew(want, stored, self._host.generation):
            return stored.reveal()
        return self._pairs.choose(want, stored, await self._settings.latest_save(), settings_then)

    def _bound(self, want: Want, keys: Mapping[str, Secret], where: object) -> str:
        self._pairs.forget(want)
        return bound_key(want.name, want.origin, keys, where)

    def _settings_now(self) -> Save | None:
        return self._settings.save_if_read() if self._settings else None

    def _pair_first_keys(self, generation: Generation) -> None:
        """Settings may be refused before a route's first request."""
        entries: dict[str, Stored | FileError] = {}
        for source in reversed(self._files):
            entries |= source.latest[0].value or {}
        for route in generation.routes.values():
            if route.api_key_env and isinstance(key := entries.get(route.api_key_env), Secret):
                self._pairs.pair(Want(route.api_key_env, route.origin), key, generation)
