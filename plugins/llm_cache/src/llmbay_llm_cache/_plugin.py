"""The hooks. SQLite is not imported until a call uses the cache."""

from collections.abc import AsyncIterator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import msgspec

from llmbay import (
    AsyncKernel,
    EmbedRequest,
    Event,
    Host,
    Kernel,
    LLMError,
    Middleware,
    Next,
    Request,
    Section,
    hookimpl,
)

from ._settings import CacheSettings, Mode
lazy from ._modes import Modes
lazy from ._store import Store
lazy from ._vectors import VectorCache


class Cache:
    """The plugin that stores replies and plays them again."""

    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("cache", CacheSettings)

    @hookimpl
    @contextmanager
    def llmbay_lifespan(self, host: Host) -> Iterator[None]:
        opened: dict[tuple[Path, Mode], Modes] = {}
        self._host, self._opened = host, opened
        yield
        for modes in opened.values():
            modes.store.close()

    @hookimpl
    def llmbay_middleware(self, settings: CacheSettings) -> list[Middleware]:
        if settings.mode == "off":
            return []
        run = partial(self._run, settings)
        return [Middleware("cache", run, phase="cache", operations=["chat", "embed"])]

    def _run(
        self, settings: CacheSettings, request: Request | EmbedRequest, call_next: Next
    ) -> AsyncIterator[Event]:
        key = settings.file(self._host.home), settings.mode
        modes = self._opened.get(key) or self._opened.setdefault(key, _open(self._host, *key))
        if isinstance(request, EmbedRequest):
            return VectorCache(self._host, modes, settings, request).run(call_next)
        if settings.mode == "replay":
            return modes.replay(request)
        run = modes.record if settings.mode == "record" else modes.cache
        return run(settings, request, call_next)


class Cleared(msgspec.Struct, frozen=True):
    """What `clear_cache` removed and kept."""

    removed: int = 0
    recordings_kept: int = 0


def clear_cache(kernel: Kernel | AsyncKernel) -> Cleared:
    """Remove the cached replies from the file that the settings name. Recordings stay."""
    settings: CacheSettings = kernel.host.generation.section("cache") or CacheSettings()
    path = settings.file(kernel.host.home)
    if not path.exists():
        return Cleared()
    if settings.mode == "replay":  # it also plays what `on` stored, so any reply may be needed
        raise LLMError(
            f"The cache is in replay mode, so {path} is a recording and was left alone. "
            "To be rid of it, delete the file.",
            code="invalid_request",
        )
    modes = _open(kernel.host, path, "record")
    with closing(modes.store), modes.or_fail():
        return Cleared(*modes.store.clear())


def _open(host: Host, path: Path, mode: Mode) -> Modes:
    return Modes(host, Store(path, mode))
