"""Find a key for each attempt: the file in NAME_FILE, credentials.yaml, .env files, the keyring.

Each lookup checks that the key files have been read, so new settings never meet an older key.
Where a key may go is for the kernel to decide.
"""

import logging
import os
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from llmbay import Host, Route, Secret, hookimpl
from llmbay_files import watching
from llmbay_settings_file import file_named_by, require_file_named_by

from ._formats import as_credential, parse_credentials, parse_dotenv, parse_secret, unavailable
from ._key_file import KeyFile
from ._keyring import KeyringCache
from ._places import FILE_NAME, VARIABLE, credentials_path, dotenv_paths


class LocalCredentials:
    """The plugin that finds keys in files and the OS keyring."""

    _host: Host | None = None

    @hookimpl
    @contextmanager
    def llmbay_lifespan(self, host: Host) -> Iterator[None]:
        if host is self._host:  # a forked child keeps the last good keys
            for source in self._all_files():
                source.file.after_fork()
        else:
            require_file_named_by(VARIABLE)
            self._files: list[KeyFile] = [
                _credentials_file(host),
                *(_dotenv_file(host, path) for path in dotenv_paths(host.home)),
            ]
            self._secrets: dict[tuple[str, Path], KeyFile] = {}
            self._host = host
            for source in self._files:
                source.file.read_now()
        self._keyring = KeyringCache(host)
        with ExitStack() as self._watches:
            for source in self._all_files():
                self._watches.enter_context(watching(source.file))
            yield

    @hookimpl
    def llmbay_reload(self) -> None:
        self._keyring.forget()
        for source in self._all_files():
            source.file.read_now()

    @hookimpl
    def llmbay_credential(
        self, name: str, origin: str | None, route: Route
    ) -> Secret | Awaitable[Secret | None]:
        files = self._files_for(name)
        for source in files:
            if not source.file.is_current():
                break
            if key := source.find(name, origin, route):
                return key
        return self._find_after_changes(files, name, origin, route)

    @hookimpl
    def llmbay_peek_credential(self, name: str, origin: str | None) -> Secret | None:
        files = self._files_for(name)
        for source in files:
            if not source.file.is_current():
                raise unavailable(name, f"{source.file.path} has yet to be read.")
            if key := source.find(name, origin, None):
                return key
        if files is self._files and self._keyring.has_had(name):
            raise unavailable(name, "The keyring has yet to be asked again.")
        return None

    async def _find_after_changes(
        self, files: Sequence[KeyFile], name: str, origin: str | None, route: Route
    ) -> Secret | None:
        for source in files:
            await source.file.catch_up()
            if key := source.find(name, origin, route):
                return key
        if files is not self._files:
            # The path is not shown, because the variable may hold the key itself by mistake.
            raise unavailable(
                name, f"{name}_FILE names a file that is missing or empty. Put the key in it."
            )
        return as_credential(await self._keyring.find(name, origin), origin)

    def _all_files(self) -> list[KeyFile]:
        return [*self._files, *self._secrets.copy().values()]

    def _files_for(self, name: str) -> Sequence[KeyFile]:
        """Where NAME_FILE is set, no other file stands in for the one that it names."""
        path = file_named_by(f"{name}_FILE")
        if path is None:
            return self._files
        if (name, path) not in self._secrets:
            assert self._host
            made = KeyFile(
                self._host, path, lambda text, _: parse_secret(text, path, name), f"{name}_FILE"
            )
            if self._secrets.setdefault((name, path), made) is made:
                made.file.look(at_once=True)  # which, unlike `read_now`, never waits
                self._watches.enter_context(watching(made.file))
        return [self._secrets[name, path]]


def _credentials_file(host: Host) -> KeyFile:
    path = credentials_path(host.home)
    if not os.path.exists(path) and os.path.exists(misnamed := path.with_suffix(".yml")):
        message = f"{misnamed} is not read. Rename it to {path.name}."
        host.record("ignored", message, level=logging.WARNING)
    return KeyFile(
        host, path, lambda text, _: parse_credentials(text, path), FILE_NAME, private=True
    )


def _dotenv_file(host: Host, path: Path) -> KeyFile:
    return KeyFile(host, path, lambda text, last: parse_dotenv(text, path, last), str(path))
