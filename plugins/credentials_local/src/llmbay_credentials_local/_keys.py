"""Store, list and remove keys. Nothing here returns one."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from llmbay import AsyncKernel, Kernel, Route, Secret, SettingsError, default_home, start_thread
from llmbay_files import FileError, read_text

from . import _keyring
from ._formats import (
    Entries,
    Stored,
    checked_key,
    checked_origin,
    is_name,
    parse_credentials,
    parse_dotenv,
)
from ._places import FILE_NAME, change_keys, dotenv_paths

_ENVIRONMENT = "environment"


@dataclass(frozen=True)
class KeyInfo:
    name: str
    source: str
    """`environment`, `keyring`, or a file's path."""
    origins: tuple[str, ...]
    """Where it may go. Empty means anywhere."""
    routes: tuple[str, ...]
    shadowed: bool
    """An earlier source has the same name, so this one is not used."""


class Keys:
    """The keys in the home of `kernel`, or in the default home.

    `set` and `remove` return notes on whatever keeps the change from doing what one would expect.
    """

    def __init__(self, kernel: Kernel | AsyncKernel | None = None) -> None:
        self._kernel = kernel
        self.path = (kernel.host.home if kernel else default_home()) / FILE_NAME

    def set(
        self, name: str, key: str, *, for_url: str | None = None, keyring: bool = False
    ) -> Sequence[str]:
        """Store a key. With `for_url` it goes only to that origin, beside keys for other ones."""
        secret, origin = checked_key(key), None if for_url is None else checked_origin(for_url)
        notes: dict[str, None] = {}

        def decide(old: Stored | None) -> Stored:
            if origin is None and not isinstance(old, Mapping):
                return secret
            if isinstance(old, Secret):
                # It must go on serving the routes that have not moved yet.
                old = {at: old for at in self._origins_using(name) if at != origin}
                if old:
                    notes[f"The earlier {name} is now bound to {', '.join(old)}."] = None
            bound = dict(old or {})
            if origin is None and len(bound) != 1:
                raise SettingsError(
                    f"{name} is bound to {', '.join(bound) or 'no origin'}. Say with --for URL "
                    f"which key this is, or first run `llmbay keys remove {name}`."
                )
            if origin is None:
                notes[f"{name} stays bound to {', '.join(bound)}."] = None
            return bound | {origin or next(iter(bound)): secret}

        self._change(name, decide, keyring)
        first = self._first_source(name)
        if first and first != ("keyring" if keyring else str(self.path)):
            notes[f"{name} is also set in {_spoken(first)}, which shadows the stored key."] = None
        try:
            used = sorted({route.api_key_env for route in self._routes() if route.api_key_env})
            if name not in used:
                notes[f"No route uses {name} yet. Routes use: {', '.join(used[:10])}."] = None
        except SettingsError as fault:  # the key is stored, and must not seem to have failed
            held = "Running programs take no new unbound key for a route whose settings are refused"
            notes[f"{held}. {fault}"] = None
        return [*notes]

    def remove(
        self, name: str, *, for_url: str | None = None, keyring: bool = False
    ) -> Sequence[str]:
        """Remove a key or, with `for_url`, only the one for that origin."""
        origin = None if for_url is None else checked_origin(for_url)

        def decide(old: Stored | None) -> Stored | None:
            if old is not None and origin is None:
                return None
            if isinstance(old, Mapping) and origin in old:
                return {other: key for other, key in old.items() if other != origin} or None
            raise SettingsError(
                f"{_keyring.WHERE if keyring else self.path} has no key {name}"
                f"{f' for {origin}' if origin else ''}. `llmbay keys list` shows where keys are."
            )

        self._change(name, decide, keyring)
        first = None if origin else self._first_source(name)
        return [f"{name} is still set in {_spoken(first)}."] if first else []

    def list(self) -> Sequence[KeyInfo]:
        """What is stored, and what the environment and .env files have that routes ask for."""
        users: dict[str | None, tuple[str, ...]] = {}
        for route in self._routes():
            users[route.api_key_env] = (*users.get(route.api_key_env, ()), route.name)
        sources = dict(self._sources())
        sources["keyring"] = _ask_keyring([name for name in users if name])
        names = {*filter(None, users), *sources[str(self.path)], *sources["keyring"]}
        listed = []
        for name in sorted(filter(is_name, names)):
            having = [(source, keys[name]) for source, keys in sources.items() if name in keys]
            for rank, (source, stored) in enumerate(having):
                if isinstance(stored, FileError):
                    raise stored
                origins = tuple(stored) if isinstance(stored, Mapping) else ()
                listed.append(KeyInfo(name, source, origins, users.get(name, ()), rank > 0))
        return listed

    def _change(
        self, name: str, decide: Callable[[Stored | None], Stored | None], keyring: bool
    ) -> None:
        if not is_name(name):
            raise SettingsError("Expected the key's name, such as GATEWAY_KEY, and not the key.")
        if not keyring:
            return change_keys(self.path, lambda stored: {name: decide(stored.get(name))})
        _keyring.change(name, decide)
        if self._kernel:
            self._kernel.host.reload()

    def _sources(self) -> Iterator[tuple[str, Entries]]:
        yield _ENVIRONMENT, {n: Secret(key) for n, key in os.environ.items() if key.strip()}
        yield str(self.path), parse_credentials(read_text(self.path, private=True), self.path) or {}
        for path in dotenv_paths(self.path.parent):
            yield str(path), parse_dotenv(read_text(path), path) or {}

    def _first_source(self, name: str) -> str | None:
        with contextlib.suppress(FileError):  # the change is made, and must not seem to have failed
            return next((source for source, keys in self._sources() if name in keys), None)
        return None

    def _origins_using(self, name: str) -> Sequence[str]:
        try:
            return sorted({r.origin for r in self._routes() if r.api_key_env == name and r.origin})
        except SettingsError as fault:
            raise SettingsError(
                f"Nothing was stored, because the settings cannot say where the earlier {name} is "
                f"still in use. Mend them, or bind the key by editing {self.path}. {fault}"
            ) from None

    def _routes(self) -> Sequence[Route]:
        if self._kernel:
            return [*self._kernel.host.generation.routes.values()]
        with Kernel(home=self.path.parent, disable=["credentials_local"]) as kernel:
            return [*kernel.host.generation.routes.values()]


def _spoken(source: str) -> str:
    return "the environment" if source == _ENVIRONMENT else source


def _ask_keyring(wanted: Sequence[str]) -> Entries:
    def ask() -> Entries:
        names = {*wanted, *_keyring.names()}
        return {name: stored for name in names if (stored := _keyring.read(name))}

    if not _keyring.is_installed():
        return {}
    try:
        return start_thread(ask, "llmbay-keyring").result(_keyring.TIMEOUT)
    except Exception as error:
        logging.getLogger("llmbay").warning("%s", _keyring.describe(error))
        return {}
