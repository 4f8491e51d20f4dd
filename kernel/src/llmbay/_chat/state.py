"""Run one chat call's chain, and remember how far it got."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

from .._core.chain import Chain
from .._core.errors import LLMError
from .._core.failures import log_failure
from .._core.host import Host
from .._core.operations import Operation
from .._core.results import Done, Restart
from .blocks import Reasoning, Text
from .events import ReasoningDelta, TextDelta
from .messages import Message
from .operation import CHAT
from .reply import Reply
from .request import Request


class CallState:
    __slots__ = (
        "_ending",
        "_kernel",
        "_reader",
        "_reasoning",
        "_stopped",
        "_text",
        "as_text",
        "chain",
        "request",
    )

    def __init__(self, host: Host, request: Request, kernel: object) -> None:
        """`kernel` is kept alive, since one that nobody refers to closes itself."""
        self.request, self._kernel = request, kernel
        self.chain = Chain(host, request.context.get(Operation, CHAT))
        self.as_text = False
        """While this is set, `events` gives only the answer's text, as strings."""
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._ending: Reply | LLMError | None = None
        self._reader: asyncio.Task[object] | None = None
        self._stopped: asyncio.Event | None = None

    async def events(self) -> AsyncGenerator[Any]:
        chain, done, loop = self.chain, None, asyncio.get_running_loop()
        self._reader = asyncio.current_task(loop)
        try:
            async for event in chain.run(self.request):
                if type(event) is TextDelta:
                    self._text.append(event.text)
                elif type(event) is ReasoningDelta:
                    self._reasoning.append(event.text)
                elif type(event) is Restart:
                    self._text, self._reasoning = [], []
                elif type(event) is Done:
                    done = event  # held, so that a caller who leaves at Done cuts nobody short
                    continue
                if not self.as_text:
                    yield event
                elif type(event) is TextDelta:
                    yield event.text
                self._reader = asyncio.current_task(loop)
            reply = chain.result(done)
        except LLMError as error:
            chain.account_for(error)
            log_failure(error, self.request)
            error.partial, self._ending = self.partial(), error
            raise
        except asyncio.CancelledError:
            if not (self._stopped and self._reader) or self._reader.uncancel():
                raise
            return
        finally:
            try:
                await chain.aclose()
            finally:
                self._reader = None  # or the task's finalizers would run on a blocking caller
                if self._stopped:
                    self._stopped.set()
        self._ending = reply
        if not self.as_text:
            yield Done(self._ending)

    async def finish(self) -> Reply:
        async for _ in self.events():
            pass
        return self.reply()

    async def stop_reader(self) -> None:
        """End `events` while another task is waiting in it. That task itself goes on."""
        if self._stopped is None and self._reader:
            self._stopped = asyncio.Event()
            self._reader.cancel()
        if self._stopped:
            await self._stopped.wait()

    def partial(self) -> Message:
        blocks = Reasoning("".join(self._reasoning)), Text("".join(self._text))
        unfinished = not isinstance(self._ending, Reply)
        return Message(
            "assistant", tuple(b for b in blocks if b.text), self.request.model, unfinished
        )

    def reply(self) -> Reply:
        if isinstance(self._ending, Reply):
            return self._ending
        raise self._ending or LLMError(
            "The stream was not read to its end, so there is no reply. "
            "What had arrived is in stream.partial.",
            code="truncated",
        )
