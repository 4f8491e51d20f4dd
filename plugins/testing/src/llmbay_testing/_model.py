"""A scripted backend that needs no socket."""

import asyncio
import copy
from collections.abc import AsyncIterator, Iterator
from typing import Any, Self

from llmbay import (
    Call,
    Delta,
    Embeddings,
    ErrorCode,
    Event,
    Finish,
    LLMError,
    ReasoningDelta,
    Request,
    Route,
    RouteSettings,
    Section,
    TextDelta,
    ToolCallDelta,
    hookimpl,
)

from ._embeddings import ModelEmbeddings
from ._script import Answer, Script


class ScriptedModel(Script[Request, LLMError]):
    """A plugin that serves any model id on route `name`, and has a section of that name."""

    def __init__(self, name: str = "scripted") -> None:
        super().__init__()
        self.name = name
        self.embeddings = ModelEmbeddings()

    def fails(self, code: ErrorCode, message: str = "A scripted failure.", **details: Any) -> Self:
        """Queue an `LLMError`. `details` are its keywords, such as `retry_after`."""
        return self.plays(LLMError(message, code, **details))

    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section(self.name, RouteSettings)

    @hookimpl
    def llmbay_routes(self, settings: RouteSettings) -> list[Route]:
        return [Route(self.name, settings)]

    @hookimpl
    async def llmbay_embed(self, call: Call) -> Embeddings:
        return self.embeddings.embed(call.request)

    @hookimpl
    async def llmbay_stream(self, call: Call) -> AsyncIterator[Event]:
        turn, number = self._take(call.request)
        if isinstance(turn, LLMError):
            raise copy.copy(turn)  # a turn may repeat, and the kernel writes on errors
        try:
            for sent, event in enumerate([*_deltas(turn, number), Finish(turn.finish, turn.usage)]):
                while sent == turn.hold_after and not self._released.is_set():
                    await asyncio.sleep(0.002)
                if sent == turn.cut_after:
                    return
                if turn.gap:
                    await asyncio.sleep(turn.gap)
                yield event
        except asyncio.CancelledError, GeneratorExit:
            self._note_abandoned()
            raise


def _deltas(answer: Answer, request_number: int) -> Iterator[Delta]:
    yield from map(ReasoningDelta, answer.reasoning)
    yield from map(TextDelta, answer.texts)
    for index, call in enumerate(answer.numbered_calls(request_number)):
        for fragment in call.fragments():
            yield ToolCallDelta(index, fragment, call.id, call.name)
