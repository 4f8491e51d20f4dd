"""Find a key for each attempt: credentials.yaml, then .env files, then the keyring.

Each lookup checks that the key files have been read, so new settings never meet an older key.
Where a key may go is for the kernel to decide.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from pathlib import Path

from llmbay import Credential, Generation, Host, Route, Secret, hookimpl
from llmbay_files import FileError, Reading, WatchedFile, watching

from ._formats import Entries, as_credential, parse_credentials, parse_dotenv, unavailable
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
        self._host, self._label = host, FILE_NAME if private else str(path)
        self._last_sound: Generation | None = None
        self.file.read_now()

    def _changed(self, reading: Reading[Entries]) -> None:
        # With nothing good to keep, the fault is for the requests that need a key to report.
        self._host.set_fault(self._label, None if reading.value is None else reading.fault)

    def find(self, name: str, origin: str | None, route: Route | None) -> Credential | None:
        entries, fault = self.file.reading
        stored = entries.get(name) if entries else None
        if fault is None:
            self._last_sound = self._host.generation
        elif entries is None or not (isinstance(stored, dict) or self._has_stayed(route)):
            # The edit that was refused may well hold the key for the new endpoint.
            raise unavailable(name, fault)
        if isinstance(stored, FileError):
            raise unavailable(name, str(stored))
        return as_credential(stored, origin)

    def _has_stayed(self, route: Route | None) -> bool:
        """Whether the route is where it was when the file was last sound."""
        if route is None or self._last_sound is None:
            return False
        now, then = route.chosen_from or route, self._last_sound.routes.get(route.name)
        return then is not None and then.base_url == now.base_url


class LocalCredentials:
    _host: Host | None = None

    @hookimpl
    def llmbay_lifespan(self, host: Host) -> AbstractContextManager[None]:
        if host is self._host:  # a forked child keeps the last good keys
            for source in self._files:
                source.file.after_fork()
        else:
            self._host, home = host, host.home
            self._files: list[_KeyFile] = [
                _KeyFile(host, home / FILE_NAME, parse_credentials, private=True),
                *(_KeyFile(host, path, parse_dotenv) for path in dotenv_paths(home)),
            ]
        self._keyring = KeyringCache(host)
        return watching(self._files[0].file)

    @hookimpl
    def llmbay_reload(self) -> None:
        self._keyring.forget()
        for source in self._files:
            source.file.read_now()

    @hookimpl
    def llmbay_credential(
        self, name: str, origin: str | None, route: Route
    ) -> Secret | Awaitable[Secret | None]:
        for source in self._files:
            if not source.file.is_current():
                break
            if key := source.find(name, origin, route):
                return key
        return self._find_after_changes(name, origin, route)

    @hookimpl
    def llmbay_peek_credential(self, name: str, origin: str | None) -> Secret | None:
        for source in self._files:
            if not source.file.is_current():
                raise unavailable(name, f"{source.file.path} has yet to be read.")
            if key := source.find(name, origin, None):
                return key
        if self._keyring.has_had(name):
            raise unavailable(name, "The keyring has yet to be asked again.")
        return None

    async def _find_after_changes(
        self, name: str, origin: str | None, route: Route
    ) -> Secret | None:
        for source in self._files:
            await source.file.catch_up()
            if key := source.find(name, origin, route):
                return key
        return as_credential(await self._keyring.find(name, origin), origin)
