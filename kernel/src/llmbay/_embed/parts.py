"""Split any number of texts into requests, send a few at a time, and join their vectors.

Each part goes through the chain as a call of its own, so a failure repeats that part alone. The
vectors of one call must compare, so parts that were answered before a route changed are sent again.
"""

import asyncio
import logging
import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from .._core.chain import Chain
from .._core.errors import LLMError
from .._core.facts import ModelFacts
from .._core.failures import log_failure
from .._core.host import Host
from .._core.params import Params
from .._core.results import Spent, Usage
from .._core.routes import Route
from .operation import EMBED, LastRoute
from .request import EmbedRequest
from .result import Embeddings

# These apply where nobody has stated a model's limits.
_USUAL_BATCH = 96
_USUAL_BATCH_TOKENS = 300_000
_AT_ONCE = 8
_MOST_ROUNDS = 4


async def embed(host: Host, request: EmbedRequest) -> Embeddings:
    # A name without a route is left to the chain, where middleware may yet turn it into a model.
    route = host.generation.routes.get(request.model.partition("/")[0])
    parts = list(_split(request.texts, route.facts(request.model_id) if route else ModelFacts()))
    if not parts:
        return Embeddings([], model=request.model, usage=Usage(0, 0))
    try:
        if len(parts) > 1:
            return await _SplitCall(host, request).run(parts)
        result: Embeddings = await Chain(host, EMBED).perform(request)
    except LLMError as error:
        log_failure(error, request)
        raise
    return result


def _split(texts: Sequence[str], facts: ModelFacts) -> Iterator[range]:
    """Bytes stand in for tokens, since no token is shorter. A text over the limit goes alone."""
    most_texts = facts.max_batch or _USUAL_BATCH
    most_bytes = facts.max_batch_tokens or _USUAL_BATCH_TOKENS
    start = held = 0
    for position, text in enumerate(texts):
        size = len(text) if text.isascii() else len(text.encode())
        if position - start == most_texts or (held and held + size > most_bytes):
            yield range(start, position)
            start, held = position, 0
        held += size
    if texts:
        yield range(start, len(texts))


class _SplitCall:
    def __init__(self, host: Host, request: EmbedRequest) -> None:
        self._host, self._request = host, request
        self._answers: dict[range, tuple[Embeddings, Route | None]] = {}
        self._spent: list[Spent] = []

    async def run(self, parts: list[range]) -> Embeddings:
        try:
            wanted = parts
            for _ in range(_MOST_ROUNDS):
                await self._send_all(wanted)
                if not (wanted := self._outdated()):
                    return self._joined([self._answers[part][0] for part in parts])
            raise LLMError(
                f"The route of {self._request.model} kept changing during the call, and vectors "
                "from different models would not compare. Call again once its settings are steady.",
                code="no_route",
            )
        except LLMError as error:
            error.spent = tuple(self._spent)
            raise

    async def _send_all(self, parts: list[range]) -> None:
        waiting = iter(parts)

        async def work() -> None:
            for part in waiting:
                await self._send(part)
                await asyncio.sleep(0)  # a backend that never waits must not hold up the loop

        workers = [asyncio.create_task(work()) for _ in parts[:_AT_ONCE]]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)

    async def _send(self, part: range) -> None:
        whole, last = self._request, LastRoute()
        request = whole.replace(
            texts=whole.texts[part.start : part.stop], context=whole.context | {LastRoute: last}
        )
        try:
            result: Embeddings = await Chain(self._host, EMBED).perform(request)
        except LLMError as error:
            self._spent += error.spent
            error.args = (f"{error} The request was for texts[{part.start}:{part.stop}].",)
            raise
        self._spent += result.spent
        self._answers[part] = result, last.route

    def _outdated(self) -> list[range]:
        """No parts if all came from one route. Otherwise, those whose route has changed since."""
        routes = {id(route): route for _, route in self._answers.values() if route}
        deciding = [self._what_decides(route) for route in routes.values()]
        if all(each == deciding[0] for each in deciding):
            return []
        model, live = self._request.model, self._host.generation.routes
        changed = {
            key
            for (key, route), then in zip(routes.items(), deciding, strict=True)
            if route.name not in live or self._what_decides(live[route.name]) != then
        }
        parts = [part for part, (_, route) in self._answers.items() if id(route) in changed]
        count = sum(map(len, parts))
        message = f"The route of {model} changed during a call, so {count:,} texts are sent again."
        if parts:
            self._host.record("resent", message, level=logging.WARNING, model=model, texts=count)
        return parts

    def _what_decides(self, route: Route) -> tuple[Any, ...]:
        """All of a route's settings that can change a vector."""
        neutral = self._host.generation.neutral_fields(type(route.settings))
        fields = route.settings.model_dump(exclude={*neutral, *Params.model_fields, "models"})
        params = route.params(self._request.model_id)
        return fields, params.extra_body, params.extra_headers

    def _joined(self, results: list[Embeddings]) -> Embeddings:
        makers = {(each.model, each.served_model, each.dimensions) for each in results}
        if len(makers) > 1:
            names = sorted(
                f"{served or model} with {size} numbers" for model, served, size in makers
            )
            raise LLMError(
                f"The parts of a call to {self._request.model} came from different models "
                f"({'; '.join(names[:4])}), whose vectors do not compare. Have its server answer "
                "with one model, and clear the cache if that holds an earlier one's vectors.",
                code="bad_response",
            )
        counted = [each.usage for each in results if each.usage]
        return results[-1].replace(
            vectors=[vector for each in results for vector in each.vectors],
            usage=reduce(operator.add, counted) if len(counted) == len(results) else None,
            failed_attempts=tuple(failed for each in results for failed in each.failed_attempts),
            spent=tuple(self._spent),
            records=tuple(record for each in results for record in each.records),
            cached=all(each.cached for each in results),
        )
