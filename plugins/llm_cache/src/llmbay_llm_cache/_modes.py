"""The middleware of each mode.

A cache that fails only costs money, so calls go on without it. A recording that fails would
spoil the tests that rest on it, so there the call fails too.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterator

import msgspec

from llmbay import (
    BaseRequest,
    Done,
    Event,
    Generation,
    Host,
    LLMError,
    Next,
    Reply,
    Request,
    RouteMoved,
)

from ._database import Unusable
from ._key import account_digest, pool_of, request_digest
from ._replay import deltas, is_sound, revived
from ._settings import CacheSettings, Fresh
from ._store import RECORDED, Refusal, Store

_TOO_BIG = ("context_overflow", "too_large")


class _Rejected(dict[bytes, int]):
    """The requests of one call whose output failed its check, with their number of messages."""


class Modes:
    def __init__(self, host: Host, store: Store) -> None:
        self._host, self.store = host, store
        self._told: set[str] = set()

    async def cache(
        self, settings: CacheSettings, request: Request, call_next: Next
    ) -> AsyncIterator[Event]:
        digest = request_digest(request, self._host.generation)
        digests = [digest, *_repaired_by(request, self._host.generation)]
        accounts = await self.accounts(request, digests)
        if accounts and (hit := self._hit(request, digest, accounts[digest], settings.ttl)):
            for event in (*deltas(hit), Done(hit)):
                yield event
            return
        try:
            async for event in call_next(request):
                reply = event.reply if type(event) is Done and is_sound(event.reply) else None
                # If the key has changed since, nobody knows which one was sent.
                if reply and accounts and accounts == await self.accounts(request, digests):
                    with self.or_go_on():
                        for entry in accounts.items():
                            await asyncio.to_thread(self.store.put, *entry, reply, settings)
                yield event
        except LLMError as error:
            if error.code == "invalid_output":
                request.context.setdefault(_Rejected, _Rejected())[digest] = len(request.messages)
            raise

    async def accounts(
        self, request: BaseRequest, digests: list[bytes]
    ) -> dict[bytes, bytes] | None:
        try:
            # The first key of a pool stands for all of them, so that they share their answers.
            route = request.route if request.own else pool_of(request.route) or request.route
            key = await self._host.key(route, request)
            return {digest: account_digest(digest, key) for digest in digests}
        except LLMError, RouteMoved:
            # Before sending, the kernel raises these itself. Afterwards they must not cost the
            # caller an answer that has arrived.
            return None

    def _hit(self, request: Request, digest: bytes, account: bytes, ttl: float) -> Reply | None:
        if Fresh in request.context:
            return None
        with self.or_go_on(), contextlib.suppress(LLMError):  # today's validators refuse it
            if stored := self.store.get(digest, account, ttl):
                reply = revived(stored, request).with_output(request.output)
                return reply if is_sound(reply) else None
        return None

    def record(
        self, settings: CacheSettings, request: Request, call_next: Next
    ) -> AsyncIterator[Event]:
        # A request that was recorded keeps its answer, since later ones may be built on it.
        digest = request_digest(request, self._host.generation)
        with self.or_fail():
            stored = None if Fresh in request.context else self.store.get(digest, RECORDED, None)
        if stored:
            return _played(stored, request)
        return self._recorded(settings, digest, call_next(request))

    async def _recorded(
        self, settings: CacheSettings, digest: bytes, events: AsyncIterator[Event]
    ) -> AsyncIterator[Event]:
        async def keep(reply: Reply) -> None:
            with self.or_fail():
                await asyncio.to_thread(self.store.put, digest, RECORDED, reply, settings)

        try:
            async for event in events:
                if type(event) is Done:
                    await keep(event.reply)
                yield event
        except LLMError as error:
            if error.reply:  # output that failed its check: the repair that follows quotes it
                await keep(error.reply)
            elif error.code in _TOO_BIG:
                refusal = Refusal(error.code, str(error), error.status, error.vendor_message)
                with self.or_fail():
                    await asyncio.to_thread(self.store.put_refusal, digest, refusal, settings)
            raise

    def replay(self, request: Request) -> AsyncIterator[Event]:
        digest = request_digest(request, self._host.generation)
        with self.or_fail():
            stored = self.store.get(digest, None, None)
            refusal = None if stored else self.store.get_refusal(digest)
        if refusal:
            code, said, status, vendor_message = msgspec.structs.astuple(refusal)
            raise LLMError(said, code, status=status, vendor_message=vendor_message)
        if stored is None:
            raise LLMError(
                f"The cache is in replay mode, and {self.store.path} has no reply to this request "
                f"for {request.model}. Nothing was sent. If the messages, tools, parameters or "
                "route were meant to change, run once with `mode: record`.",
                code="invalid_request",
            )
        return _played(stored, request)

    @contextlib.contextmanager
    def or_fail(self) -> Iterator[None]:
        try:
            yield
        except Unusable as error:
            raise LLMError(self._explain(error), code="invalid_request") from None

    @contextlib.contextmanager
    def or_go_on(self) -> Iterator[None]:
        try:
            yield
        except Unusable as error:
            if (message := f"{self._explain(error)} Calls go on without it.") not in self._told:
                self._told.add(message)
                self._host.record("cache_failed", message, level=logging.WARNING)

    def _explain(self, error: Unusable) -> str:
        remedy = "Set `cache.path` to another file"
        if not self.store.path.exists():
            remedy += ", or make this one with `mode: record`"
        return f"The cache at {self.store.path} cannot be used: {error}. {remedy}."


def _repaired_by(request: Request, generation: Generation) -> Iterator[bytes]:
    """The rejected requests that this one continues. Its answer is the answer to them too."""
    for digest, length in request.context.get(_Rejected, {}).items():
        if (
            request_digest(request.replace(messages=request.messages[:length]), generation)
            == digest
        ):
            yield digest


async def _played(stored: Reply, request: Request) -> AsyncIterator[Event]:
    reply = revived(stored, request)
    for delta in deltas(reply):
        yield delta
    yield Done(reply.with_output(request.output))
