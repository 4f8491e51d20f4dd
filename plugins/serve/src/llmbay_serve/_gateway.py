"""The paths that clients call. Each checks the key, and makes one kernel call."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from llmbay import AsyncKernel, PluginError, ReasoningDelta, TextDelta
from llmbay_llm_cache import Fresh
from llmbay_llm_limits import enable_tenant_limits
from llmbay_llm_usage import enable_ledger
lazy from llmbay_tokens import count

from . import _embeddings, _models
from ._access import check_reach, may_use, resolve
from ._answers import StreamedAnswer, whole_answer
from ._clients import Client, Clients
from ._errors import describe
from ._exchange import Exchange
from ._memory import Memory
from ._operation import FORWARDED_CHAT
from ._protocols import CHAT, MESSAGES, RESPONSES
from ._reach import Reach, reach_of
from ._reading import Asked, Reader
from ._refusal import Refusal
from ._settings import ServeSettings

_READ_ON_A_THREAD = 2**18  # bytes; reading more could hold up the other clients' streams


class _Visit(NamedTuple):
    exchange: Exchange
    client: Client
    settings: ServeSettings


class _Path:
    """An ASGI app that admits a client, and gives any failure the shape of its protocol."""

    def __init__(
        self, gateway: Gateway, protocol: str | None, handle: Callable[[_Visit], Awaitable[None]]
    ) -> None:
        self._gateway, self._protocol, self._handle = gateway, protocol, handle

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange, client = Exchange(scope, receive, send), None
        try:
            settings = self._gateway.settings()
            client = await self._gateway.clients.identify(exchange.headers, settings)
            await self._handle(_Visit(exchange, client, settings))
        except Exception as error:
            usual = "anthropic" if b"anthropic-version" in exchange.headers else "chat"
            protocol = self._protocol or usual
            await exchange.fail(describe(error, protocol, client == Client()), protocol)


class Gateway:
    def __init__(self, kernel: AsyncKernel) -> None:
        self._kernel = kernel
        enable_ledger(kernel.host)
        enable_tenant_limits(kernel.host)
        self.clients = Clients(kernel.host)
        self._catalogue = _models.Catalogue(kernel)

    def settings(self) -> ServeSettings:
        settings: ServeSettings | None = self._kernel.host.generation.section("serve")
        if settings is None:
            raise PluginError("The gateway's kernel lacks the plugin serve. Do not disable it.")
        return settings

    def routes(self) -> list[BaseRoute]:
        memory = Memory()
        chat, responses, messages = (Reader(each, memory) for each in (CHAT, RESPONSES, MESSAGES))
        posts = {
            "/v1/chat/completions": _Path(self, "chat", partial(self._answer, chat)),
            "/v1/responses": _Path(self, "responses", partial(self._answer, responses)),
            "/v1/messages": _Path(self, "anthropic", partial(self._answer, messages)),
            "/v1/messages/count_tokens": _Path(self, "anthropic", partial(self._count, messages)),
            "/v1/embeddings": _Path(self, "chat", self._embed),
        }
        return [
            *(Route(path, app, methods=["POST"]) for path, app in posts.items()),
            Route("/v1/models", _Path(self, None, self._list), methods=["GET"]),
            Route("/v1/models/{name:path}", _Path(self, None, self._list), methods=["GET"]),
            Route("/v1/{rest:path}", _Path(self, None, _no_such_path)),
            Route("/health", _health),
        ]

    def _admit(self, visit: _Visit, name: object, reach: Reach) -> str:
        generation = self._kernel.host.generation
        model = resolve(name, visit.client, generation, visit.settings)
        check_reach(reach, model, visit.client, generation, visit.settings)
        return model

    async def _read(self, reader: Reader, visit: _Visit) -> Asked:
        body, headers = await visit.exchange.body(visit.settings), visit.exchange.headers
        if len(body) > _READ_ON_A_THREAD:
            asked = await asyncio.to_thread(reader.read, body, headers)
        else:
            asked = reader.read(body, headers)
        asked.options["model"] = self._admit(visit, asked.model, asked.reach)
        asked.options["tenant"] = visit.client.name
        # The cache keeps one answer to a request, so it cannot stand in for several.
        uncached = [Fresh()] if asked.wants_several else []
        asked.options["context"] = [FORWARDED_CHAT, asked.forwarded, *visit.client.terms, *uncached]
        return asked

    async def _answer(self, reader: Reader, visit: _Visit) -> None:
        asked, exchange = await self._read(reader, visit), visit.exchange
        try:
            if asked.streams:
                await exchange.while_wanted(
                    self._stream(asked, exchange), visit.settings.keep_alive
                )
            else:
                await exchange.while_wanted(self._complete(asked, exchange))
        finally:
            asked.forwarded.tapes.clear()  # They refer back to it, which would delay their end.

    async def _complete(self, asked: Asked, exchange: Exchange) -> None:
        reply = await self._kernel.complete(asked.messages, **asked.options)
        name = "request-id" if asked.forwarded.protocol == "anthropic" else "x-request-id"
        await exchange.respond(whole_answer(asked, reply), headers={name: reply.request_id})

    async def _stream(self, asked: Asked, exchange: Exchange) -> None:
        answer, waiting = StreamedAnswer(asked), []
        async with self._kernel.stream(asked.messages, **asked.options) as stream:
            async for event in stream:
                if type(event) is TextDelta or type(event) is ReasoningDelta:
                    waiting.append(answer.add(event))
                    if not answer.more_is_at_hand and (events := b"".join(waiting)):
                        waiting.clear()
                        await exchange.write(events)
        await exchange.write(b"".join(waiting) + answer.end(stream.reply), is_last=True)

    async def _count(self, reader: Reader, visit: _Visit) -> None:
        asked = await self._read(reader, visit)
        counted = await asyncio.to_thread(count, self._kernel, asked.messages, **asked.options)
        await visit.exchange.respond(msgspec.json.encode({"input_tokens": int(counted)}))

    async def _embed(self, visit: _Visit) -> None:
        asked = _embeddings.read_request(await visit.exchange.body(visit.settings))
        model = self._admit(visit, asked.model, reach_of(asked.others))

        async def embed() -> None:
            result = await self._kernel.embed(
                asked.texts,
                model=model,
                dimensions=asked.dimensions,
                extra_body=asked.others,
                tenant=visit.client.name,
                context=visit.client.terms,
            )
            await visit.exchange.respond(_embeddings.write_answer(asked, result))

        await visit.exchange.while_wanted(embed())

    async def _list(self, visit: _Visit) -> None:
        exchange, client, settings = visit
        if name := exchange.scope["path_params"].get("name"):
            self._admit(visit, name, ())
            return await exchange.respond(msgspec.json.encode(_models.described(name)))
        names = [n for n in await self._catalogue.names(settings) if may_use(client, n, settings)]
        await exchange.respond(msgspec.json.encode(_models.listing(names)))


async def _no_such_path(visit: _Visit) -> None:
    raise Refusal(
        404,
        "The gateway takes POST at /v1/chat/completions, /v1/responses, /v1/messages and "
        "/v1/embeddings, and GET at /v1/models. An Anthropic client's base URL has no /v1.",
    )


async def _health(request: Request) -> JSONResponse:
    return JSONResponse({"status": "ok"})
