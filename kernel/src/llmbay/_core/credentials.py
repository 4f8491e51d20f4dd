"""Keys, and how they are kept out of everything that people or logs see."""

import hashlib
import traceback
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NoReturn

from .endpoints import origin_of
from .errors import LLMError

_SHORTEST_REAL_KEY = 6  # placeholders such as "k" would blank out ordinary words


class Secret:
    """A key that shows itself only through `reveal()`."""

    __slots__ = ("_value",)

    def __init__(self, value: str) -> None:
        self._value = value.strip()

    def reveal(self) -> str:
        """The key's text."""
        return self._value

    def fits_a_header(self) -> bool:
        return self._value.isascii() and self._value.isprintable()

    def redact(self, text: str) -> str:
        if len(self._value) < _SHORTEST_REAL_KEY:
            return text
        for written in (self._value, self._value.replace("/", "\\/")):
            text = text.replace(written, "[key]")
        return text

    def scrubbed(self, error: Exception) -> Exception:
        """The error with the key removed from it and from all behind it, or else a stand-in."""
        pending: list[BaseException] = [error]
        seen, still_shown = set(), False
        while pending:
            seen.add(id(each := pending.pop()))
            each.args = self._cleaned(each.args)
            vars(each).update({name: self._cleaned(value) for name, value in vars(each).items()})
            grouped = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
            linked = (each.__cause__, each.__context__, *grouped)
            pending += [other for other in linked if other is not None and id(other) not in seen]
            text = "".join(traceback.format_exception_only(each))
            still_shown |= self.redact(text) != text
        if not still_shown:
            return error
        # Some exceptions, such as groups and OSError, keep their text where it cannot be changed.
        if isinstance(error, LLMError):
            error.__cause__ = error.__context__ = None
            return error
        return RuntimeError(self.redact("".join(traceback.format_exception(error))))

    def _cleaned(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._cleaned, value))
        text = value if isinstance(value, str) else repr(value)
        return value if (redacted := self.redact(text)) == text else redacted

    def __repr__(self) -> str:
        return f"{type(self).__name__}('[key]')"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A key cannot be pickled. Let each process resolve its own.")


class Credential(Secret):
    """A key with the terms of its use. A key source that has none may return a plain string."""

    __slots__ = ("_identity", "advice", "auth", "origins", "rejected")

    def __init__(
        self,
        value: str,
        *,
        origins: Iterable[str] | None = None,
        identity: str | None = None,
        auth: Any = None,
        rejected: Callable[[], bool | Awaitable[bool | None] | None] | None = None,
        advice: str = "",
    ) -> None:
        """`identity` names the account, and stays the same when a token is refreshed."""
        super().__init__(value)
        origins = [origins] if isinstance(origins, str) else origins
        self.origins = None if origins is None else tuple(map(origin_of, origins))
        """Where it may go. With None, it goes where a route that names it points."""
        self.auth = auth
        """An `httpx.Auth` that signs the final request, in place of a header with the key."""
        self.rejected = rejected
        """Called after a 401. By returning True it says that another try may get a better key.

        A call takes that advice once for each identity.
        """
        self.advice = advice
        """A sentence to add to the error when a route points anywhere else."""
        self._identity = identity or self._value

    def fingerprint(self, salt: bytes = b"") -> bytes:
        """A digest of the identity, fit to be stored."""
        return hashlib.sha256(salt + self._identity.encode()).digest()
