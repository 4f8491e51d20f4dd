"""An operation is a kind of call, such as chat. The chain is the same for all of them."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import msgspec

from .errors import LLMError
from .own import OwnEndpoint
from .results import Event, Result, Spent
from .routes import Route


class BaseRequest(msgspec.Struct, frozen=True, kw_only=True):
    """What the request of every operation has. A subclass adds the question."""

    model: str
    """`route/model-id`."""
    restartable: bool = True
    """Middleware may start over after a delta, provided that it yields `Restart` first."""
    context: dict[type, Any] = {}
    """Objects that plugins hand each other, keyed by class and base classes. Never sent."""
    has_fallback: bool = False
    """Another model will be tried if this one is unavailable, so it is not worth waiting for."""
    deadline: float | None = None
    """The `time.monotonic()` past which nobody will wait for a failure to clear."""
    tenant: str | None = None
    """The customer for whom the call is made. It is not sent."""
    own: OwnEndpoint | None = None
    """The call's `api_key=` and `base_url=`, if it has either."""
    pinned: Route | None = None

    @property
    def model_id(self) -> str:
        """The model's name without its route."""
        return self.model.partition("/")[2]

    @property
    def route(self) -> Route:
        """The route of this attempt, which stays the same to its end."""
        if self.pinned is None:
            raise AttributeError(
                "No route is pinned at the call stage. Use stage='attempt', "
                "or host.generation.route(request.model)."
            )
        return self.pinned

    def input_texts(self) -> Sequence[str]:
        """The text that the model will read, from which plugins can estimate its tokens."""
        return ()

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return msgspec.structs.replace(self, **changes)

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        """Leaves out what plugins hand each other, which is not known to be fit for a log."""
        shown = (name for name in self.__struct_fields__ if name not in ("context", "pinned"))
        return [(name, getattr(self, name)) for name in shown]

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.__rich_repr__())
        return f"{type(self).__name__}({fields})"


class Assembler:
    """Makes one attempt's result from what the backend gives: by default, one whole `Result`."""

    __slots__ = ("_result", "request")

    def __init__(self, request: Any) -> None:
        self.request = request
        self._result: Result | None = None

    def add(self, event: Any) -> Event | list[Event] | None:
        """Take in what the backend gave, and return what the caller is to see of it now."""
        if isinstance(event, Result):
            self._result = event.replace(model=self.request.model)
        return event if isinstance(event, Event) else None

    def spent(self, failure: Exception | None = None) -> Spent | None:
        """What the attempt is billed for, whether it is whole, failed, left or still running."""
        result = self._result
        return Spent(result.model, result.usage, result.served_model) if result else None

    def result(self) -> Result:
        """The whole, checked result, or `LLMError`. Extend it to add checks."""
        if self._result is None:
            raise LLMError("The backend ended without giving a Result.", code="truncated")
        return self._result


class Operation(msgspec.Struct, frozen=True):
    """A kind of call, such as chat: its name, its hook, and how it is prepared and checked."""

    name: str
    hook: str
    """The backend's hook, which takes `call`. It is an async function or an async generator."""
    prepare: Callable[[Any], BaseRequest] = lambda request: request
    """Fits a request to `request.route` before each attempt, or raises if it cannot go there."""
    assembler: Callable[[Any], Assembler] = Assembler
