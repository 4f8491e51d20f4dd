"""The bookkeeping of middleware that calls again after a failure."""

from collections.abc import AsyncGenerator
from typing import Any

from .errors import LLMError
from .middleware import Next
from .relay import Relay
from .results import Delta, Done, Event, Restart


class Tries:
    """One call's tries. A subclass decides whether to go on; no text is ever given twice."""

    amends = False
    """Whether `amend` is wanted. Until then, a stream that cannot start over passes this by."""

    async def prepare(self, request: Any) -> Any:
        """The request of the next try, given the caller's. This is also the place to wait."""
        return request

    async def recover(self, error: LLMError) -> bool:
        """Whether to try again. It is asked only if that is possible."""
        return False

    def amend(self, reply: Any) -> Any:
        """The result as the caller is to get it."""
        return reply

    def run(self, request: Any, call_next: Next) -> Relay:
        """The events of the call, over as many tries as it takes."""
        return Relay(self._events, request, call_next)

    async def _events(self, relay: Relay, request: Any, call_next: Next) -> AsyncGenerator[Event]:
        while True:
            delivered, prepared = False, await self.prepare(request)
            try:
                events = call_next(prepared)
                async for event in events:
                    if not delivered and isinstance(event, Delta):
                        delivered = True
                        if not (request.restartable or self.amends):
                            relay.hand_over(events)
                    elif self.amends and type(event) is Done:
                        event = Done(self.amend(event.reply))
                    yield event
                return
            except LLMError as error:
                if (delivered and not request.restartable) or not await self.recover(error):
                    raise
                cause = error.as_attempt()
            if delivered:
                yield Restart(cause)
