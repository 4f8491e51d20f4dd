"""The middleware for embeddings, in every mode. Each text has its own row.

A server may come to run another model under the same name. Stored vectors that it can be seen to
have outdated are asked for again, and are never given beside new ones.
"""

import asyncio
import hashlib
import json
import sys
from array import array
from collections.abc import AsyncIterator, Sequence

import msgspec

from llmbay import Done, Embeddings, EmbedRequest, Event, Host, LLMError, Next, Usage

from ._key import settings_that_count, where_it_goes
from ._modes import Modes
from ._settings import CacheSettings, Fresh
from ._store import RECORDED


class _Row(msgspec.Struct, frozen=True, array_like=True):
    served_model: str | None
    numbers: bytes
    """32-bit floats, little-endian."""

    @property
    def maker(self) -> tuple[str | None, int]:
        return self.served_model, len(self.numbers)


class VectorCache:
    """One attempt's use of the cache."""

    def __init__(
        self, host: Host, modes: Modes, settings: CacheSettings, request: EmbedRequest
    ) -> None:
        self._modes, self._settings, self._request = modes, settings, request
        self._guard = modes.or_go_on if settings.mode == "on" else modes.or_fail
        described = [
            "embed",
            request.model,
            where_it_goes(request, host.generation),
            settings_that_count(
                request.route.settings.models.get(request.model_id), host.generation
            ),
            (request.params.extra_body, request.params.extra_headers, request.dimensions),
        ]
        shared = hashlib.sha256(json.dumps(described, sort_keys=True).encode()).digest()
        self._digests = {
            text: hashlib.sha256(shared + text.encode()).digest() for text in request.texts
        }

    async def run(self, call_next: Next) -> AsyncIterator[Event]:
        request, accounts = self._request, await self._accounts()
        rows = await self._stored(accounts)
        answers: list[Embeddings] = []
        while missing := tuple(text for text in self._digests if text not in rows):
            if self._settings.mode == "replay":
                raise self._not_recorded(len(missing))
            answer = await _answer(call_next(request.replace(texts=missing)))
            new = {
                text: _Row(answer.served_model, _little_endian(vector).tobytes())
                for text, vector in zip(missing, answer.vectors, strict=True)
            }
            await self._keep(new, accounts)
            if answers and new[missing[0]].maker != next(iter(rows.values())).maker:
                raise LLMError(
                    f"{request.model} is answered by different models in turn, whose vectors do "
                    "not compare. Have its server answer with one.",
                    code="bad_response",
                )
            answers.append(answer)
            maker = new[missing[0]].maker
            rows = {text: row for text, row in rows.items() if row.maker == maker} | new
        yield Done(self._result(rows, answers))

    def _result(self, rows: dict[str, _Row], answers: list[Embeddings]) -> Embeddings:
        request = self._request
        vectors = [_little_endian(array("f", rows[text].numbers)) for text in request.texts]
        counted = [answer.usage for answer in answers if answer.usage]
        usage = sum(counted, Usage(0, 0)) if len(counted) == len(answers) else None
        if answers:
            return answers[-1].replace(vectors=vectors, usage=usage)
        served = rows[request.texts[0]].served_model
        return Embeddings(
            vectors, model=request.model, usage=usage, served_model=served, cached=True
        )

    async def _accounts(self) -> dict[bytes, bytes] | None:
        """For each digest, whose row it is. None if the key cannot be had."""
        digests = list(self._digests.values())
        if self._settings.mode == "on":
            return await self._modes.accounts(self._request, digests)
        return dict.fromkeys(digests, RECORDED)

    async def _stored(self, accounts: dict[bytes, bytes] | None) -> dict[str, _Row]:
        mode, store, rows = self._settings.mode, self._modes.store, {}
        if accounts is None or (Fresh in self._request.context and mode != "replay"):
            return {}
        ttl = self._settings.ttl if mode == "on" else None
        wanted = [(digest, None if mode == "replay" else accounts[digest]) for digest in accounts]
        with self._guard():
            found = await asyncio.to_thread(store.get_rows, wanted, ttl)
            pairs = zip(self._digests, map(_decoded, found), strict=True)
            rows = {text: row for text, row in pairs if row}
        return rows if len({row.maker for row in rows.values()}) == 1 else {}

    async def _keep(self, rows: dict[str, _Row], accounts: dict[bytes, bytes] | None) -> None:
        # If the key has changed since, nobody knows which one was sent.
        if accounts and accounts == await self._accounts():
            digests = map(self._digests.__getitem__, rows)
            encoded = [
                (digest, accounts[digest], msgspec.msgpack.encode(row))
                for digest, row in zip(digests, rows.values(), strict=True)
            ]
            with self._guard():
                await asyncio.to_thread(self._modes.store.put_rows, encoded, self._settings)

    def _not_recorded(self, count: int) -> LLMError:
        return LLMError(
            f"The cache is in replay mode, and {self._modes.store.path} has no vector for {count} "
            f"of these texts from {self._request.model}. Nothing was sent. If the texts, "
            "parameters or route were meant to change, run once with `mode: record`.",
            code="invalid_request",
        )


async def _answer(events: AsyncIterator[Event]) -> Embeddings:
    answers: Sequence[Embeddings] = [event.reply async for event in events if type(event) is Done]
    if not answers:
        raise LLMError("A middleware ended the call without passing Done on.", code="truncated")
    return answers[-1]


def _decoded(stored: bytes | None) -> _Row | None:
    try:
        row = msgspec.msgpack.decode(stored or b"", type=_Row)
    except msgspec.DecodeError:
        return None  # the next answer replaces it
    return row if row.numbers and len(row.numbers) % 4 == 0 else None


def _little_endian(vector: array[float]) -> array[float]:
    """To or from the order in the file, which may be read on another kind of machine."""
    if sys.byteorder == "big":
        vector = array("f", vector)
        vector.byteswap()
    return vector
