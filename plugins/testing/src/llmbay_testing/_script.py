"""What a scripted model or server is to do. Each request takes the next turn; the last repeats."""

import json
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from llmbay import FinishReason, Usage


class ScriptedCall(NamedTuple):
    """A tool call in an `Answer`."""

    name: str
    arguments: Mapping[str, Any] | str | list[str] = "{}"
    """A mapping, JSON text (valid or not), or the fragments in which that text is to arrive."""
    id: str | None = None

    def fragments(self) -> list[str]:
        if isinstance(self.arguments, list):
            return self.arguments
        text = self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)
        return [text[: len(text) // 2], text[len(text) // 2 :]]


@dataclass(frozen=True)
class Answer:
    """One scripted answer. `answers(...)` takes the same fields as keywords."""

    texts: Sequence[str] = ()
    """One delta for each."""
    reasoning: Sequence[str] = ()
    """One delta for each, sent before the text."""
    calls: Sequence[ScriptedCall | tuple[Any, ...]] = ()
    """Tool calls, as `(name, arguments)` pairs."""
    finish: FinishReason = "stop"
    """How it ends."""
    usage: Usage | None = Usage(11, 7)  # noqa: RUF009  # immutable
    """None plays a server that gives no counts."""
    hold_after: int | None = None
    """Wait for `release()` after this many deltas: reasoning, text, then argument fragments."""
    cut_after: int | None = None
    """End without finishing after this many deltas."""
    gap: float = 0
    """Seconds before each delta."""

    def numbered_calls(self, request_number: int) -> list[ScriptedCall]:
        calls = [ScriptedCall(*call) for call in self.calls]
        return [c._replace(id=c.id or f"call_{request_number}_{i}") for i, c in enumerate(calls)]


@dataclass(frozen=True)
class Failure:
    """An HTTP error."""

    status: int
    message: str = "A scripted failure."
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Raw:
    """An HTTP body, byte for byte. Each write is one chunk; a number is a pause in seconds."""

    writes: Iterable[bytes | float]
    status: int = 200
    headers: Mapping[str, str] = field(
        default_factory=lambda: {"content-type": "text/event-stream"}
    )
    drop: bool = False
    """Close the connection instead of ending the body."""


class Script[R, T]:
    """`R` is what a request looks like, and `T` what a turn can be besides an `Answer`."""

    def __init__(self) -> None:
        self.requests: list[R] = []
        self.abandoned = 0
        """How many answers their client left before the end."""
        self._turns: deque[Callable[[R], Answer | T]] = deque()
        self._last: Callable[[R], Answer | T] = lambda request: Answer(["A scripted answer."])
        self._released = threading.Event()
        self._news = threading.Condition()

    def answers(self, *texts: str, reasoning: str | Sequence[str] = (), **how: Any) -> Self:
        """Queue an `Answer`, with one delta for each text."""
        thoughts = [reasoning] if isinstance(reasoning, str) else reasoning
        return self.plays(Answer(texts, thoughts, **how))

    def plays(self, turn: Answer | T) -> Self:
        """Queue one turn."""
        return self.responds(lambda request: turn)

    def responds(self, decide: Callable[[R], Answer | T]) -> Self:
        """Queue a turn that depends on the request."""
        self._turns.append(decide)
        return self

    def release(self) -> None:
        """Let held answers go on, now and from now on."""
        self._released.set()

    def wait_for_requests(self, count: int, timeout: float = 10) -> None:
        """Wait until this many requests have come."""
        self._wait(lambda: len(self.requests) >= count, f"{count} requests", timeout)

    def wait_for_abandoned(self, count: int = 1, timeout: float = 10) -> None:
        """Wait until clients have left this many answers."""
        self._wait(lambda: self.abandoned >= count, f"{count} abandoned answers", timeout)

    def _wait(self, done: Callable[[], bool], what: str, timeout: float) -> None:
        with self._news:
            if not self._news.wait_for(done, timeout):
                raise TimeoutError(f"Waited {timeout} s for {what}.")

    def _take(self, request: R) -> tuple[Answer | T, int]:
        with self._news:
            self.requests.append(request)
            self._last = self._turns.popleft() if self._turns else self._last
            decide, number = self._last, len(self.requests)
            self._news.notify_all()
        return decide(request), number

    def _note_abandoned(self) -> None:
        with self._news:
            self.abandoned += 1
            self._news.notify_all()
