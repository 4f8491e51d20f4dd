"""The OS keyring: slow, sometimes locked for ever, and so asked last, rarely and on a thread."""

import asyncio
import contextlib
import importlib.util
import json
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import NamedTuple

lazy import keyring

from llmbay import Host, Secret, SettingsError, start_thread

from ._formats import Stored, revealed

WHERE = "the keyring"
TIMEOUT = 3.0  # seconds
_REMEMBERED_FOR = 30.0
_SERVICE = "llmbay"
_INDEX = "stored names"  # a keyring cannot be listed


@cache
def is_installed() -> bool:
    return importlib.util.find_spec("keyring") is not None


def read(name: str) -> Stored | None:
    text = _get(name)
    if text.startswith("{"):
        return {origin: Secret(key) for origin, key in json.loads(text).items()}
    return Secret(text) if text.strip() else None


def names() -> list[str]:
    return _get(_INDEX).split()


def _get(name: str) -> str:
    try:
        return keyring.get_password(_SERVICE, name) or ""
    except keyring.errors.NoKeyringError:
        return ""


def change(name: str, decide: Callable[[Stored | None], Stored | None]) -> None:
    """Replace what is stored, or remove it. There is no timeout: a person may be unlocking it."""
    if not is_installed():
        raise SettingsError(
            'The keyring needs an extra. Run `pip install ".[keyring]"` in your llmbay clone, or '
            "leave out --keyring to use credentials.yaml."
        )
    try:
        _write(name, decide(read(name)))
    except SettingsError:
        raise
    except Exception as error:
        raise SettingsError(describe(error)) from None


def _write(name: str, stored: Stored | None) -> None:
    others = set(names()) - {name}
    if stored is None:
        keyring.delete_password(_SERVICE, name)
    else:
        plain = revealed(stored)
        text = plain if isinstance(plain, str) else json.dumps(plain)
        with contextlib.suppress(keyring.errors.NoKeyringError):
            keyring.set_password(_SERVICE, name, text)
    if stored and not _get(name):
        raise SettingsError("This machine has no working keyring. Leave out --keyring.")
    keyring.set_password(_SERVICE, _INDEX, " ".join(sorted(others | {name} if stored else others)))


def describe(error: BaseException | None) -> str:
    """Only the kind of failure: a backend's own words might include the key."""
    if error is None or isinstance(error, TimeoutError):
        return f"The keyring did not answer within {TIMEOUT:g} s; it may be locked."
    return f"The keyring failed with {type(error).__name__}; `keyring diagnose` may say why."


class _Question(NamedTuple):
    answer: Future[Stored | None]
    asked_at: float
    generation: int


class KeyringCache:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._questions: dict[str, _Question] = {}
        self._last_good: dict[tuple[str, str | None], Stored | None] = {}
        self._reported: str | None = None
        self._lock = threading.Lock()

    def forget(self) -> None:
        with self._lock:
            self._questions = {n: q for n, q in self._questions.items() if not q.answer.done()}

    def has_had(self, name: str) -> bool:
        return any(key for (known, _), key in [*self._last_good.items()] if known == name)

    async def find(self, name: str, origin: str | None) -> Stored | None:
        if not is_installed():
            return None
        answer, asked_at, _ = self._question(name, self._host.generation.number)
        while not answer.done() and time.monotonic() < asked_at + TIMEOUT:
            await asyncio.sleep(0.005)  # the answer may outlive this loop, so it cannot call back
        if answer.done() and not answer.exception():
            self._last_good[name, origin], self._reported = answer.result(), None
        elif (fault := describe(answer.exception() if answer.done() else None)) != self._reported:
            self._reported = fault
            self._host.record("keyring_failed", fault, level=logging.WARNING, name=name)
        return self._last_good.get((name, origin))

    def _question(self, name: str, generation: int) -> _Question:
        """New settings ask again, because a key may have been stored just before them."""
        with self._lock:
            now, last = time.monotonic(), self._questions.get(name)
            if not last or (
                last.answer.done()
                and (generation > last.generation or now > last.asked_at + _REMEMBERED_FOR)
            ):
                self._questions[name] = _Question(
                    start_thread(lambda: read(name), "llmbay-keyring"), now, generation
                )
            return self._questions[name]
