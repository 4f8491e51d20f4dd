"""Tell who is calling from the key that a request shows.

Keys come from the kernel's sources, and a match is confirmed there for each request, so a key that
has been replaced or removed stops working at once.
"""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from llmbay import Host, LLMError

from ._refusal import Refusal
from ._settings import KEY_NAME, ClientSettings, ServeSettings


class Client(NamedTuple):
    """Both fields are None for whoever holds the gateway's own key."""

    name: str | None = None
    settings: ClientSettings | None = None

    @property
    def terms(self) -> list[object]:
        """Its limits and cap, for a call's `context`."""
        given = (self.settings.limits, self.settings.cap) if self.settings else ()
        return [term for term in given if term is not None]


class Clients:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._last_seen: dict[bytes, str | None] = {}

    async def identify(self, headers: Mapping[bytes, bytes], settings: ServeSettings) -> Client:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        shown = [token if scheme.lower() == b"bearer" else b"", headers.get(b"x-api-key", b"")]
        digests = [_digest(key.strip()) for key in shown if key.strip()]
        if not digests:
            message = "No key was sent. Send the gateway's key as a bearer token or as x-api-key."
            raise Refusal(401, message, "invalid_api_key")
        for digest in digests:
            if digest in self._last_seen:
                name = self._last_seen[digest]
                if await self._digest_of(name, settings) == digest:
                    return _client(name, settings)
        # Of two who share a key, the later one counts, so a client never gains the owner's rights.
        self._last_seen = seen = {
            known: name
            for name in (None, *settings.clients)
            if (known := await self._digest_of(name, settings))
        }
        for digest in digests:
            if digest in seen:
                return _client(seen[digest], settings)
        message = "The gateway does not know this key. It takes its own keys, not a provider's."
        raise Refusal(401, message, "invalid_api_key")

    async def _digest_of(self, name: str | None, settings: ServeSettings) -> bytes | None:
        if name is not None and name not in settings.clients:
            return None
        key_name = KEY_NAME if name is None else settings.clients[name].api_key_env
        try:
            key = await self._host.secret(key_name)
        except LLMError:  # One client's unreadable key must not shut the others out.
            return None
        return _digest(key.reveal().encode()) if key else None


def _client(name: str | None, settings: ServeSettings) -> Client:
    return Client() if name is None else Client(name, settings.clients[name])


def _digest(key: bytes) -> bytes:
    """Digests are compared in place of keys, so the time that it takes reveals nothing."""
    return hashlib.sha256(key).digest()
