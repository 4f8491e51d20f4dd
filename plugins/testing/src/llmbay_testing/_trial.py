"""One backend in a kernel of its own, with the far end under a script's control."""

import asyncio
import contextlib
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from llmbay import (
    AsyncKernel,
    AsyncStream,
    ErrorCode,
    Event,
    LLMError,
    Middleware,
    Next,
    Reply,
    Request,
    hookimpl,
)

from ._model import ScriptedModel
from ._script import Answer, Raw
from ._server import ScriptedServer


class Nonconformance(AssertionError):
    """The backend broke a rule. The message says which, and what was seen."""


def require(holds: object, rule: str) -> None:
    if not holds:
        raise Nonconformance(rule)


@dataclass(frozen=True)
class Backend:
    plugin: Callable[[], object]
    model: str
    settings: Mapping[str, Any]
    settings_for: Callable[[str], Mapping[str, Any]] | None
    encode: Callable[[Answer], list[bytes]] | None
    timeout: float


class _Operator:
    """A plugin that supplies the key, and sees the backend's events before anyone tidies them."""

    def __init__(self) -> None:
        self.key = "first-conformance-key"
        self.events: list[Event] = []

    @hookimpl(tryfirst=True)
    def llmbay_credential(self) -> str:
        return self.key

    @hookimpl
    def llmbay_middleware(self) -> list[Middleware]:
        return [Middleware("conformance", self._watch, "attempt")]

    async def _watch(self, request: Request, call_next: Next) -> AsyncIterator[Event]:
        async for event in call_next(request):
            self.events.append(event)
            yield event


class Trial:
    """A context manager for the servers and folder of one check."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.plugin, self.operator = backend, backend.plugin(), _Operator()
        self._undo = contextlib.ExitStack()
        self._released = threading.Event()
        self.held_in_vain = False
        """A held answer had to be let go, because the backend was waiting for its end."""
        self.script: ScriptedServer | ScriptedModel
        """The far end. A backend that is neither scripted nor behind a server has none."""

    def __enter__(self) -> Trial:
        home = self._undo.enter_context(tempfile.TemporaryDirectory())
        settings = self.backend.settings
        if self.backend.settings_for:
            self.script = server = self._undo.enter_context(ScriptedServer())
            settings = self.backend.settings_for(server.url)
        elif isinstance(self.plugin, ScriptedModel):
            self.script = self.plugin
        self.kernel = AsyncKernel(settings, [self.plugin, self.operator], False, home=home)
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()

    def new_server(self) -> ScriptedServer:
        """Point the route at a fresh server, which takes the script from here on."""
        self.script = server = self._undo.enter_context(ScriptedServer())
        self.point_at(server.url)
        return server

    def point_at(self, url: str) -> None:
        assert self.backend.settings_for
        self.kernel.host.source("conformance", priority=1).publish(self.backend.settings_for(url))

    def play(self, answer: Answer) -> None:
        if (encode := self.backend.encode) and isinstance(self.script, ScriptedServer):
            self.script.responds(lambda request: Raw(self._writes(encode(answer), answer)))
        else:
            self.script.plays(answer)

    def _writes(self, chunks: list[bytes], answer: Answer) -> Iterator[bytes | float]:
        for sent, chunk in enumerate(chunks[: answer.cut_after]):
            while sent == answer.hold_after and not self._released.is_set():
                yield 0.002
            yield chunk

    def hold(self, *texts: str) -> Callable[[], None]:
        """Play an answer that stops after its first delta, and return what lets it go on."""
        self.play(Answer(texts, hold_after=1))
        script = self.script

        def release() -> None:
            self._released.set()
            script.release()

        def release_late() -> None:
            self.held_in_vain = True
            release()

        # A thread, because a backend that blocks the event loop would keep a timeout from firing.
        timer = threading.Timer(self.backend.timeout, release_late)
        timer.start()
        self._undo.callback(timer.cancel)
        return release

    def stream(self, **options: Any) -> AsyncStream:
        return self.kernel.stream("Count from one to ten.", model=self.backend.model, **options)

    async def complete(self, **options: Any) -> Reply:
        async with self.stream(**options) as stream:
            async for _ in stream:
                pass
        return stream.reply

    async def fails_with(self, fault: str, *codes: ErrorCode) -> LLMError:
        wanted = f"{fault} must raise LLMError with the code {' or '.join(codes)}"
        try:
            reply = await self.complete()
        except LLMError as error:
            require(error.code in codes, f"{wanted}, but the code was {error.code}: {error}")
            return error
        except Exception as error:
            raise Nonconformance(f"{wanted}, but it raised {error!r}") from error
        raise Nonconformance(f"{wanted}, but it gave the reply {reply.text!r}")

    async def far_end_was_left(self) -> bool:
        try:
            await asyncio.to_thread(self.script.wait_for_abandoned, 1, self.backend.timeout)
        except TimeoutError:
            return False
        return True
