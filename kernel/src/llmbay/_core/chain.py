"""One call, start to end: call middleware, endpoint, attempt middleware, credential, backend."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from .bills import Bill, Tab, spent_on
from .call import Call, EndpointChoice
from .credentials import Credential
from .errors import LLMError, RouteMoved
from .generation import Generation
from .host import Destination, Host
from .operations import BaseRequest, Operation
from .plugins import plugin_failure
from .relay import Relay
from .results import Delta, Done, Event, FailedAttempt, Spent
from .routes import Route

# A call that retries for hours must not grow.
_MOST_OPEN_GENERATORS = 64
_MOST_LISTED_FAILURES = 100
_MOST_CHOICES = 1000
_NO_DONE = "A middleware ended the call without passing Done on."
_Step = Callable[[Any, Any], AsyncIterator[Event]]


class Chain:
    """Remembers every generator it opens, since closing one does not close those inside it."""

    __slots__ = (
        "_failed",
        "_host",
        "_last_error",
        "_model",
        "_opened",
        "_operation",
        "_renewed",
        "_tab",
    )

    def __init__(self, host: Host, operation: Operation) -> None:
        self._host, self._operation = host, operation
        self._opened: list[AsyncIterator[Event]] = []
        self._tab: Tab = []
        self._failed: list[FailedAttempt] = []
        self._renewed: list[bytes] = []
        self._model: str | None = None
        self._last_error: LLMError | None = None

    @property
    def spent(self) -> tuple[Spent, ...]:
        return spent_on(self._tab)

    async def perform(self, request: BaseRequest) -> Any:
        """The whole result, for a caller who does not want the events."""
        done = None
        try:
            async for event in self.run(request):
                if type(event) is Done:
                    done = event
            return self.result(done)
        except LLMError as error:
            self.account_for(error)
            raise
        finally:
            await self.aclose()

    def run(self, request: BaseRequest) -> AsyncIterator[Event]:
        steps = self._host.generation._steps(self._operation.name, "call")
        events = self.open([*steps, partial(Relay, self._pin)], (self._tab,), request)
        if request.deadline is not None:
            self._opened.insert(0, events := _until(request.deadline, events))
        return events

    def result(self, done: Done | None) -> Any:
        if done is None:
            raise LLMError(_NO_DONE, code="truncated")
        return done.reply.replace(spent=self.spent)

    def account_for(self, error: LLMError) -> None:
        """Add what the call has been through to the error that ends it."""
        error.model, error.spent = error.model or self._model, self.spent
        if error is not self._last_error:
            error.failed_attempts = error.failed_attempts or tuple(self._failed)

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

    def open(
        self, steps: list[_Step], tabs: tuple[Tab, ...], request: BaseRequest
    ) -> AsyncIterator[Event]:
        position = len(self._opened)
        events = steps[0](request, _Link(self, steps[1:], (*tabs, [])))
        if self._opened[position : position + 1] != [events]:  # or the step only stood aside
            self._opened.insert(position, events)
        if position > _MOST_OPEN_GENERATORS:
            self._opened = list(filter(_is_open, self._opened))
        return events

    async def _pin(self, relay: Relay, request: BaseRequest, link: _Link) -> AsyncGenerator[Event]:
        """Run one attempt on the live route, and again if that moves before anything is sent."""
        self._model, failed, begun = request.model, self._failed, False
        choices_left = _MOST_CHOICES
        while True:
            generation, choice = self._host.generation, None
            steps = generation._steps(self._operation.name, "attempt")
            try:
                route = generation.route(request.model)
                if request.own and request.own.base_url:
                    route = route._at_callers(request.own.base_url)
                for choose in () if route.is_callers else generation._endpoint_choosers:
                    if choice := choose(route=route, request=request):
                        route = route.at(choice.base_url, choice.api_key_env)
                        break
                prepared = self._operation.prepare(request.replace(pinned=route))
                events = self.open(
                    [*steps, partial(self._attempt, generation)], link.tabs, prepared
                )
                async for event in events:
                    if type(event) is Done:
                        begun, told, choice = True, choice, None
                        if told:
                            self._tell(told, event.reply)
                        if failed or len(self._tab) > 1:
                            so_far = {"failed_attempts": tuple(failed), "spent": self.spent}
                            event = Done(event.reply.replace(**so_far))
                    elif not begun and isinstance(event, Delta):
                        begun = True
                        if not (request.restartable or choice or failed or len(self._tab) > 1):
                            relay.hand_over(events)
                    yield event
                if choice:
                    raise LLMError(_NO_DONE, code="truncated")
                return
            except BaseException as error:
                if choice:
                    self._tell(choice, error)
                if isinstance(error, LLMError):
                    self._list(error, request)
                    error.spent = self.spent
                if begun or not isinstance(error, RouteMoved):
                    raise
            choices_left = choices_left - 1 if choice else 0
            if self._host.generation is generation and choices_left <= 0:
                raise LLMError(
                    f"Middleware sent {request.model} to a route that has since changed. Nothing "
                    "was sent. It must pass on the route of the request that it is given.",
                    code="no_route",
                )
            await asyncio.sleep(0)

    def _tell(self, choice: EndpointChoice, outcome: Any) -> None:
        """A fault in a plugin's bookkeeping must not replace the answer, or the attempt's error."""
        try:
            choice.ended(outcome)
        except Exception as error:
            message = f"A plugin failed on hearing how an attempt ended: {plugin_failure(error)}"
            self._host.record("ended_failed", message, level=logging.ERROR)

    def _list(self, error: LLMError, request: BaseRequest) -> None:
        error.model, error.failed_attempts = error.model or request.model, tuple(self._failed)
        self._failed.append(error.as_attempt())
        del self._failed[:-_MOST_LISTED_FAILURES]
        self._last_error = error

    async def _attempt(
        self, generation: Generation, request: BaseRequest, link: _Link
    ) -> AsyncIterator[Event]:
        assembler, key, events = self._operation.assembler(request), None, None
        add, route, failure, bill = assembler.add, request.route, None, None
        try:
            backend = self._backend(generation, route)
            key = await self._host.key(route, request)
            note = partial(self._list, request=request)
            events = backend(call=Call(route, key, self._host, request, note_resend=note))
            if not hasattr(events, "__aiter__"):
                events = _once(events)
            self._opened.append(events)
            bill = Bill(assembler, link.tabs)
            async for event in events:
                passed_on: Any = add(event)
                if type(passed_on) is list:
                    for each in passed_on:
                        yield each
                elif passed_on is not None:
                    yield passed_on
            result = assembler.result()
        except Exception as error:
            if events is not None and _is_open(events):  # a limit was passed; do not read on
                await events.aclose()
            failure = error
        finally:
            if bill:
                bill.settle(failure)
        if failure:
            if isinstance(failure, LLMError):
                failure.spent = link.spent
            raise await _fit_to_raise(failure, request, key, self._renewed)
        yield Done(result.replace(spent=link.spent))

    def _backend(self, generation: Generation, route: Route) -> Callable[..., Any]:
        operation, plugin = self._operation, generation._backends.get(route.name)
        if plugin is None or operation.hook not in plugin.hooks:
            raise LLMError(
                f"Route {route.name!r} does not offer {operation.name}. Nothing was sent. Use a "
                f"route whose plugin has {operation.hook}.",
                code="unsupported",
            )
        return plugin.hooks[operation.hook]


class _Link(msgspec.Struct):
    """What a middleware gets as `call_next`."""

    chain: Chain
    steps: list[_Step]
    tabs: tuple[Tab, ...]
    """Those of all that is around it, and then its own."""

    def __call__(self, request: BaseRequest) -> AsyncIterator[Event]:
        return self.chain.open(self.steps, self.tabs, request)

    @property
    def spent(self) -> tuple[Spent, ...]:
        return spent_on(self.tabs[-1])


async def _fit_to_raise(
    error: Exception, request: BaseRequest, key: Credential | None, renewed: list[bytes]
) -> Exception:
    """An attempt's error without its key. The key's source hears of a 401."""
    if key and key.rejected and isinstance(error, LLMError) and error.status == 401:
        try:
            answer = key.rejected()
            has_another = await answer if isinstance(answer, Awaitable) else answer
        except Exception as failure:  # Its own words may hold a key.
            error.add_note(f"Told of this, the key's source failed with {type(failure).__name__}.")
            has_another = False
        error.retryable = bool(has_another) and key.fingerprint() not in renewed
        renewed.append(key.fingerprint())
    error = key.scrubbed(error) if key else error
    if isinstance(error, LLMError):
        error.model, error.destination = error.model or request.model, Destination(request, key)
    return error


async def _once(answer: Awaitable[Any]) -> AsyncGenerator[Any]:
    yield await answer


async def _until(deadline: float, events: AsyncIterator[Event]) -> AsyncGenerator[Event]:
    """The timeout is never around the `yield`, where it would cancel the caller's code."""
    while (left := deadline - time.monotonic()) > 0:
        try:
            async with asyncio.timeout(left) as timeout:
                event = await anext(events)
        except StopAsyncIteration:
            return
        except TimeoutError:
            if timeout.expired():
                break
            raise
        yield event
        if type(event) is Done:  # an answer that came in time stands
            async for event in events:
                yield event
            return
    message = "The call took longer than its timeout. Raise timeout=, or ask for less."
    raise LLMError(message, code="timeout", retryable=False)


def _is_open(events: object) -> bool:
    return getattr(events, "ag_frame", True) is not None and hasattr(events, "aclose")
