"""Keep one account's token fresh: ahead of its expiry, off the event loop, once for all callers.

The callers may be on several loops and threads. This is the same for every cloud.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from llmbay import LLMError, start_thread

from ._cloud import Token

# These are in seconds.
_RENEW_AHEAD = 300  # or at half of a shorter life
_LEAST_LEFT = 10  # for a request to reach its server; or a quarter of a shorter life
_PAUSE_AFTER_FAILURE = 10  # while the old token still works
_LONGEST_FETCH = 60


class Tokens:
    def __init__(self, fetch: Callable[[], Token]) -> None:
        self._fetch = fetch
        self._lock = threading.Lock()
        self._token: Token | None = None
        self._renew_at = self._usable_until = -math.inf
        self._fetching: Future[Token] | None = None
        self._give_up_at = -math.inf

    async def current(self) -> Token:
        """Only a caller who has no usable token waits for the next one."""
        with self._lock:
            now = time.time()
            if self._token and now < self._usable_until:
                if now >= self._renew_at:
                    self._renew_at = now + _PAUSE_AFTER_FAILURE
                    self._renewal(now)
                return self._token
            renewal = self._renewal(now)
        try:
            async with asyncio.timeout(self._give_up_at - now):
                return await asyncio.wrap_future(renewal)
        except TimeoutError:
            message = f"Signing in took over {_LONGEST_FETCH} s, so nothing was sent."
            raise LLMError(f"{message} Check the way to the token server.", "timeout") from None

    def discard(self, token: Token | None) -> None:
        """Of all the callers who had one token refused, only the first causes a renewal."""
        with self._lock:
            if token is self._token:
                self._token = None

    def _renewal(self, now: float) -> Future[Token]:
        if self._fetching is None or now >= self._give_up_at:
            self._give_up_at = now + _LONGEST_FETCH
            self._fetching = start_thread(self._renew, "llmbay-sign-in")
        return self._fetching

    def _renew(self) -> Token:
        try:
            token = self._fetch()
        except BaseException:
            with self._lock:
                self._fetching = None
            raise
        life = token.expires_at - time.time()
        with self._lock:
            self._token, self._fetching = token, None
            self._renew_at = token.expires_at - min(_RENEW_AHEAD, life / 2)
            self._usable_until = token.expires_at - min(_LEAST_LEFT, life / 4)
        return token
