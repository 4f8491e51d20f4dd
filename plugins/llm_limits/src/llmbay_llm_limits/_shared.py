"""Keep one pace for many processes, as a timeline in Redis on which each call books its time.

Redis is used from other threads, so no event loop is blocked, and a paused one cannot
be mistaken for an outage. While Redis fails, every booking succeeds and the local pace holds.
"""

import asyncio
import logging
import threading
import time
from concurrent.futures import Future
from typing import cast
from urllib.parse import urlsplit

from pydantic import SecretStr
lazy from pyrate_limiter import GCRA, Decision, Rate, RedisStateStore, StateStore
lazy from redis import Redis

from llmbay import Host, start_thread

_TIMEOUT = 1.0  # seconds
_TRY_AGAIN_AFTER = 5.0  # seconds
_KEPT_MS = 24 * 3600 * 1000  # longer than anything is booked ahead


class SharedPaces:
    """One for each Redis that the settings have named."""

    def __init__(self, host: Host) -> None:
        self._host, self._paces = host, dict[SecretStr, SharedPace]()

    def at(self, url: SecretStr) -> SharedPace:
        if url not in self._paces:
            self._paces.setdefault(url, SharedPace(url.get_secret_value(), self._host))
        return self._paces[url]

    def close(self) -> None:
        while self._paces:
            self._paces.popitem()[1].close()


class SharedPace:
    def __init__(self, url: str, host: Host) -> None:
        self._url, self._host = url, host
        parts = urlsplit(url)
        self._address = parts.netloc.rpartition("@")[2] or parts.path
        self._one_at_a_time = threading.Lock()
        self._client: Redis | None = None
        self._failed_at: float | None = None

    async def book(self, gate: str, seconds: float, slack: float) -> float:
        """Take this much time and return 0, or return how long until at most `slack` is booked."""
        return await asyncio.wrap_future(self._in_thread(gate, seconds, slack))

    def amend(self, gate: str, seconds: float) -> None:
        """Lengthen or shorten a booking, however busy the timeline is."""
        self._in_thread(gate, seconds, _KEPT_MS / 1000)

    def close(self) -> None:
        """Calls in flight can still settle up."""
        if self._client:
            self._client.connection_pool.disconnect(inuse_connections=False)

    def _in_thread(self, gate: str, seconds: float, slack: float) -> Future[float]:
        def book() -> float:
            with self._one_at_a_time:
                return self._book(gate, seconds, slack)

        return start_thread(book, "llmbay-redis", may_be_green=True)

    def _book(self, gate: str, seconds: float, slack: float) -> float:
        if self._failed_at and time.monotonic() - self._failed_at < _TRY_AGAIN_AFTER:
            return 0
        try:
            wait = self._ask(f"llmbay:limits:1:{gate}", seconds, slack)
        except Exception as error:
            if not self._failed_at:
                # Only the class: a server's message can quote the command that held the password.
                message = (
                    f"Redis at {self._address} failed ({type(error).__name__}). Until it is back, "
                    "each process keeps the limits by itself, so together they may exceed them."
                )
                self._host.record("redis_down", message, level=logging.WARNING, at=self._address)
            self._failed_at = time.monotonic()
            return 0
        if self._failed_at:
            self._failed_at = None
            message = f"Redis at {self._address} is back, and the limits are shared again."
            self._host.record("redis_back", message, at=self._address)
        return wait

    def _ask(self, key: str, seconds: float, slack: float) -> float:
        self._client = self._client or Redis.from_url(
            self._url, socket_timeout=_TIMEOUT, socket_connect_timeout=_TIMEOUT
        )
        # One unit is a microsecond. A burst of the call's own length and the slack lets it in
        # exactly when the earlier calls have been paid for.
        length = round(seconds * 1e6)
        rate = Rate(1000, 1, burst=length + round(slack * 1e6))
        whole, micros = self._client.time()  # machines' own clocks disagree
        store: StateStore = RedisStateStore(self._client, key, _KEPT_MS)
        decision = store.check(GCRA(), [rate], whole * 1000 + micros // 1000, length)
        return (cast("Decision", decision).retry_after_ms or 0) / 1000
