"""Find a route's key, and keep it out of everything that people or logs see."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from ._errors import LLMError
from ._plugins import Plugin
from ._routes import Route

CredentialSource = Callable[..., Any]
_SHORTEST_REAL_KEY = 6  # placeholders such as "k" would blank out ordinary words


class Secret:
    """A key that shows itself only through `reveal()`."""

    __slots__ = ("_value",)

    def __init__(self, value: str) -> None:
        self._value = value

    def reveal(self) -> str:
        return self._value

    def redact(self, text: str) -> str:
        if len(self._value) < _SHORTEST_REAL_KEY:
            return text
        for written in (self._value, self._value.replace("/", "\\/")):
            text = text.replace(written, "[key]")
        return text

    def scrub(self, error: BaseException) -> None:
        """Remove the key from an exception and from those behind it."""
        pending, seen = [error], set()
        while pending:
            error = pending.pop()
            seen.add(id(error))
            error.args = tuple(map(self._cleaned, error.args))
            vars(error).update({name: self._cleaned(v) for name, v in vars(error).items()})
            linked = (error.__cause__, error.__context__)
            pending += [other for other in linked if other and id(other) not in seen]

    def _cleaned(self, value: object) -> object:
        text = value if isinstance(value, str) else repr(value)
        return value if (redacted := self.redact(text)) == text else redacted

    def __repr__(self) -> str:
        return "Secret('[key]')"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A key cannot be pickled. Let each process resolve its own.")


def credential_sources(plugins: Iterable[Plugin]) -> tuple[CredentialSource, ...]:
    """`tryfirst` plugins, the environment, other plugins by name, then `trylast` plugins."""
    hooks = [hook for plugin in plugins if (hook := plugin.hooks.get("llmbay_credential"))]
    hooks.sort(key=lambda hook: hook.last)
    first, rest = [h for h in hooks if h.first], [h for h in hooks if not h.first]
    return (*first, lambda name, origin: os.environ.get(name), *rest)


async def resolve_key(route: Route, sources: Sequence[CredentialSource]) -> Secret | None:
    name = route.api_key_env
    if name is None:
        return None
    for source in sources:
        found = source(name=name, origin=route.origin)
        if found is not None and not isinstance(found, str) and inspect.isawaitable(found):
            found = await found
        if key := (found.reveal() if isinstance(found, Secret) else found or "").strip():
            if key.isascii() and key.isprintable():
                return Secret(key)
            raise LLMError(
                f"The key {name} has a line break or another character that cannot go in a "
                "header. Nothing was sent. Copy the key again.",
                code="missing_credential",
            )
    if route.key_optional:
        return None
    raise LLMError(
        f"Route {route.name!r} needs the key {name}, which is not set. Export {name}, or store "
        f"it with `llmbay keys set {name}`.",
        code="missing_credential",
    )
