"""Store, list and remove keys. Nothing here returns one."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from llmbay import AsyncKernel, Kernel, Secret, SettingsError, default_home, field_key, start_thread
from llmbay_files import FileError, read_text
from llmbay_settings_file import Config, file_named_by

from . import _keyring
from ._formats import (
    Entries,
    Stored,
    checked_key,
    checked_origin,
    is_name,
    parse_credentials,
    parse_dotenv,
    parse_secret,
)
from ._places import change_keys, credentials_path, dotenv_paths
from ._routes import live_routes, origins_using

_ENVIRONMENT = "environment"


@dataclass(frozen=True)
class KeyInfo:
    """Where a key comes from and where it may go, without its value."""

    name: str
    source: str
    """`environment`, `keyring`, a file's path, or `sign-in` for routes that have `auth`."""
    origins: tuple[str, ...]
    """Where it may go. Empty means wherever a route that names it points."""
    routes: tuple[str, ...]
    shadowed: bool
    """An earlier source has the same name, so this one is not used."""


class Keys:
    """The keys in the home of `kernel`, or in the default home.

    `set` and `remove` return notes on whatever keeps the change from doing what one would expect.
    """

    def __init__(self, kernel: Kernel | AsyncKernel | None = None) -> None:
        self._kernel = kernel
        self._home = kernel.host.home if kernel else default_home()
        self.path = credentials_path(self._home)

    def origins_for(
        self, name: str, *, for_url: str | Sequence[str] | None = None, keyring: bool = False
    ) -> Sequence[str]:
        """Where `set` would bind a key: to `for_url`, or where the routes that name it point.

        If none does, a key that has one origin keeps it, and a new key is unbound.
        """
        _check_name(name)
        if for_url is not None:
            return [*map(checked_origin, [for_url] if isinstance(for_url, str) else for_url)]
        old = (_ask_keyring([name]) if keyring else self._in_file()).get(name)
        bound = {at: key.reveal() for at, key in old.items()} if isinstance(old, Mapping) else {}
        origins = origins_using(name, self._kernel) or [*bound]
        if len({bound.get(origin) for origin in origins}) > 1:
            raise SettingsError(
                f"{name} is not the same key for {' and '.join(origins)}. Say with --for URL "
                f"which key this is, or first run `llmbay keys remove {name}`."
            )
        return origins

    def set(
        self,
        name: str,
        key: str,
        *,
        for_url: str | Sequence[str] | None = None,
        keyring: bool = False,
    ) -> Sequence[str]:
        """Store a key bound as `origins_for` says, beside the name's keys for other origins."""
        secret = checked_key(key)
        origins = self.origins_for(name, for_url=for_url, keyring=keyring)
        notes: dict[str, None] = {}

        def decide(old: Stored | None) -> Stored:
            if not origins and isinstance(old, Mapping) and old:
                raise SettingsError(f"{name} is bound. Say with --for URL which key this is.")
            if not origins:
                return secret
            if isinstance(old, Secret):
                # It must go on serving the routes that have not moved yet.
                old = dict.fromkeys(origins_using(name, self._kernel), old)
            if others := [origin for origin in old or () if origin not in origins]:
                notes[f"The earlier {name} stays for {', '.join(others)}."] = None
            return {**(old or {}), **dict.fromkeys(origins, secret)}

        self._change(name, decide, keyring)
        first = self._first_source(name)
        if first and first != ("keyring" if keyring else str(self.path)):
            notes[f"{name} is also set in {_spoken(first)}, which shadows the stored key."] = None
        try:
            used = sorted({r.api_key_env for r in live_routes(self._kernel) if r.api_key_env})
            if name not in used and not _is_named_in(Config(self._kernel).get(), name):
                notes[f"No route uses {name} yet. Routes use: {', '.join(used[:10])}."] = None
        except SettingsError as fault:  # the key is stored, and must not seem to have failed
            notes[f"The settings are still to be mended: {fault}"] = None
        return [*notes]

    def extend(self, name: str, present_url: str, new_url: str) -> None:
        """Let the key that goes to one URL go to another too. An unbound key needs nothing.

        If it has no key for the present URL, as after a move by hand, its only key is meant.
        """
        present, new = checked_origin(present_url), checked_origin(new_url)

        def decide(old: Stored | None) -> Stored | None:
            if not isinstance(old, Mapping) or not old:
                return old
            candidates = [old[present]] if present in old else [*old.values()]
            if len({key.reveal() for key in candidates}) > 1:
                raise SettingsError(
                    f"{name} has several keys, and none for {present}. Nothing was changed. Store "
                    f"the right one with `llmbay keys set {name} --for {new}`."
                )
            if old.get(new, candidates[0]).reveal() != candidates[0].reveal():
                raise SettingsError(
                    f"{name} has another key for {new}. Nothing was changed. To use that one, set "
                    f"only base_url; to drop it, run `llmbay keys remove {name} --for {new}`."
                )
            return {**old, new: candidates[0]}

        # This shell's variables are passed over, since a running program may not have them.
        having = ((source, keys[name]) for source, keys in self._files() if name in keys)
        source, stored = next(having, None) or ("keyring", _ask_keyring([name]).get(name))
        if isinstance(stored, FileError):
            raise stored
        if not isinstance(stored, Mapping):
            return
        if source in (str(self.path), "keyring"):
            self._change(name, decide, keyring=source == "keyring")
        elif new not in stored:
            raise SettingsError(
                f"{name} is bound by the URL beside it in {source}. Nothing was changed. Write "
                f"the new URL there, or store the key with `llmbay keys set {name} --for {new}`."
            )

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
        """What is stored, and what the other sources have that routes ask for."""
        users: dict[str | None, tuple[str, ...]] = {}
        signing_in: dict[str | None, tuple[str, ...]] = {}
        for route in live_routes(self._kernel):
            kind = signing_in if route.settings.auth else users
            if route.name not in (known := kind.get(route.api_key_env, ())):
                kind[route.api_key_env] = (*known, route.name)
        sources = dict(self._sources(filter(None, users)))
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
        for way, routes in signing_in.items():
            listed.append(KeyInfo(str(way), "sign-in", (), routes, shadowed=False))
        return listed

    def _change(
        self, name: str, decide: Callable[[Stored | None], Stored | None], keyring: bool
    ) -> None:
        _check_name(name)
        if not keyring:
            return change_keys(self.path, lambda stored: {name: decide(stored.get(name))})
        _keyring.change(name, decide)
        if self._kernel:
            self._kernel.host.reload()

    def _in_file(self) -> Entries:
        return parse_credentials(read_text(self.path, private=True), self.path) or {}

    def _files(self) -> Iterator[tuple[str, Entries]]:
        yield str(self.path), self._in_file()
        for path in dotenv_paths(self._home):
            yield str(path), parse_dotenv(read_text(path), path) or {}

    def _sources(self, names: Iterable[str]) -> Iterator[tuple[str, Entries]]:
        yield _ENVIRONMENT, {n: Secret(key) for n, key in os.environ.items() if key.strip()}
        for name in names:
            if (path := file_named_by(f"{name}_FILE")) and os.path.exists(path):
                yield f"{path} ({name}_FILE)", parse_secret(read_text(path), path, name) or {}
        yield from self._files()

    def _first_source(self, name: str) -> str | None:
        with contextlib.suppress(FileError):  # the change is made, and must not seem to have failed
            return next((source for source, keys in self._sources([name]) if name in keys), None)
        return None


def _check_name(name: str) -> None:
    if not is_name(name):
        raise SettingsError("Expected the key's name, such as GATEWAY_KEY, and not the key.")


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


def _is_named_in(settings: object, name: str) -> bool:
    """Whether something other than a route, such as a gateway's client, has this key."""
    return isinstance(settings, Mapping) and any(
        (field_key(field) == "apikeyenv" and value == name) or _is_named_in(value, name)
        for field, value in settings.items()
    )
