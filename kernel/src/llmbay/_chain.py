"""One call, start to end: call middleware, pin the route, attempt middleware, key, backend."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from functools import partial

import msgspec

from ._assembler import Assembler
from ._errors import LLMError, RouteMoved
from ._events import Delta, Done, Event
from ._generation import Generation
from ._host import Host, destination
from ._messages import Message
from ._middleware import Next
from ._needs import lacking
from ._relay import Relay
from ._reply import Spent
from ._request import Call, Request
from ._routes import Route

_PRUNE_AFTER = 64  # generators; a call that retries for hours must not grow


class Chain:
    """Remembers every generator it opens, since closing one does not close those inside it."""

    def __init__(self, host: Host) -> None:
        self.spent: list[Spent] = []
        self._host = host
        self._opened: list[AsyncIterator[Event]] = []

    def run(self, request: Request) -> AsyncIterator[Event]:
        return self._link(self._host.generation, "call", partial(Relay, self._pin))(request)

    async def aclose(self) -> None:
        """Outermost first, so that each sees its own end before the one it reads from."""
        opened, self._opened = self._opened, []
        failure: BaseException | None = None
        for events in opened:
            if _is_open(events):
                try:
                    await events.aclose()  # type: ignore[attr-defined]
                except BaseException as error:
                    failure = failure or error
        if failure:
            raise failure

    def _link(self, generation: Generation, stage: str, innermost: Next) -> Next:
        call_next = _Link(self, innermost, None)
        for middleware in reversed(generation.middleware):
            if middleware.stage == stage:
                call_next = _Link(self, middleware.run, call_next)
        return call_next

    def open(self, link: _Link, request: Request) -> AsyncIterator[Event]:
        position = len(self._opened)
        events = link.run(request, link.inner) if link.inner else link.run(request)
        self._opened.insert(position, events)
        if position > _PRUNE_AFTER:
            self._opened = list(filter(_is_open, self._opened))
        return events

    async def _pin(self, relay: Relay, request: Request) -> AsyncGenerator[Event, None]:
        begun = False
        while True:
            generation = self._host.generation
            attempt = self._link(generation, "attempt", partial(self._attempt, generation))
            try:
                events = attempt(_prepared(request, generation.route(request.model)))
                async for event in events:
                    if not begun and isinstance(event, (Delta, Done)):
                        begun = True
                        # With no middleware between, every error has its model already.
                        if _is_attempt(events) and not request.restartable:
                            relay.hand_over(events)
                    yield event
                return
            except RouteMoved:
                if begun:  # starting again would repeat text
                    raise
            except LLMError as error:
                error.model = error.model or request.model
                raise

    async def _attempt(self, generation: Generation, request: Request) -> AsyncIterator[Event]:
        host, route = self._host, request.route
        key = await host.key(route)
        backend = generation.owners[route.name].hooks["llmbay_stream"]
        assembler = Assembler(request)
        add, events = assembler.add, None
        try:
            events = backend(call=Call(route, key, host, request))
            self._opened.append(events)
            async for event in events:
                if (passed_on := add(event)) is not None:
                    yield passed_on
            if finish := assembler.finish:
                self.spent.append(Spent(request.model, finish.usage, finish.served_model))
            reply = assembler.reply()
        except Exception as error:
            if events is not None and _is_open(events):  # a limit was passed; do not read on
                await events.aclose()
            if key:
                key.scrub(error)
            if isinstance(error, LLMError):
                error.model = error.model or request.model
                error.destination = destination(route, key)
            raise
        yield Done(reply)


class _Link(msgspec.Struct):
    """What a middleware gets as `call_next`."""

    chain: Chain
    run: Callable[..., AsyncIterator[Event]]
    inner: _Link | None

    def __call__(self, request: Request) -> AsyncIterator[Event]:
        return self.chain.open(self, request)


def _is_attempt(events: object) -> bool:
    return getattr(events, "ag_code", None) is Chain._attempt.__code__


def _is_open(events: object) -> bool:
    return getattr(events, "ag_frame", True) is not None and hasattr(events, "aclose")


def _prepared(request: Request, route: Route) -> Request:
    """The request with its route and defaults, unless the model is known not to take it."""
    if lacks := lacking(request, route, request.model_id):
        raise LLMError(
            f"{request.model} does not take: {'; '.join(lacks)}. Nothing was sent. Change the "
            "request or the model or, if this is out of date, correct it under `models:`.",
            code="unsupported",
        )
    params = route.params(request.model_id, request.params)
    choice = params.tool_choice
    if choice not in (None, "auto", "none") and not any(
        choice in ("required", tool.name) for tool in request.tools
    ):
        raise LLMError(
            f"tool_choice is {choice!r}, but no such tool was given. Pass it in tools=.",
            code="invalid_request",
        )
    if not request.tools and (choice or params.parallel_tool_calls is not None):
        params = params.model_copy(update={"tool_choice": None, "parallel_tool_calls": None})
    messages = request.messages
    if request.output and not route.facts(request.model_id).json_schema:
        # Also where nobody knows: some servers accept a schema and then ignore it.
        turns = next((i for i, m in enumerate(messages) if m.role != "system"), len(messages))
        instruction = Message.system(request.output.instruction)
        messages = (*messages[:turns], instruction, *messages[turns:])
    return request.replace(messages=messages, params=params, pinned=route)
