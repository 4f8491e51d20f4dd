"""Let a generator leave the chain once it has nothing more to do.

Every generator between a backend and its caller is resumed twice for each delta, even one that
only passes it on.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Self

from .results import Event


class Relay:
    """The events of `run(relay, *arguments)`, until that generator calls `relay.hand_over`."""

    # As a slot, `__anext__` is the source's own method, so a read runs no code of this class.
    __slots__ = ("__anext__", "_generator")
    __anext__: Callable[[], Awaitable[Event]]

    def __init__(self, run: Callable[..., AsyncGenerator[Event]], *arguments: object) -> None:
        self._generator = run(self, *arguments)
        self.hand_over(self._generator)

    def hand_over(self, source: AsyncIterator[Event]) -> None:
        """After the generator's next `yield`, events and errors come straight from `source`."""
        self.__anext__ = source.__anext__

    def __aiter__(self) -> Self:
        return self

    @property
    def ag_frame(self) -> object:
        """None once it has ended, as for any async generator."""
        return getattr(self._generator, "ag_frame", None)

    def aclose(self) -> Awaitable[None]:
        self.hand_over(self._generator)
        return self._generator.aclose()
