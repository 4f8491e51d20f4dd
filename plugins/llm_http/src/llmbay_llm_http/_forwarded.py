"""A call that is made for a client who wrote it in a vendor's protocol, as a gateway's calls are.

Middleware sees messages, tools and parameters as in any other call. Beside them lies the form in
which each came, and a backend of the same protocol sends that form for whatever is unchanged. The
answer's own form is kept likewise, for whoever can see that it has come through unchanged.
"""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from llmbay import Event, Message, Reply, Request

_Messages = tuple[Message, ...]


class Tape:
    """What a server of the client's protocol sent in one attempt."""

    __slots__ = ("body", "frames", "reply", "request")

    def __init__(self, request: Request) -> None:
        self.request = request
        self.frames: list[tuple[bytes, Sequence[Event], bool]] = []
        """Each event's data, what was read from it, and whether the answer had ended with it."""
        self.body: bytes | None = None
        self.reply: Reply | None = None
        """The answer before any middleware saw it."""


class Forwarded(msgspec.Struct, kw_only=True):
    """It goes in a call's `context`. A tool's own form is in `tool.memo[Forwarded]`."""

    protocol: str
    cross: Callable[[Request], Request]
    """Fits the request to a route of another protocol, or raises if that cannot carry it."""
    fields: dict[str, Any]
    """The client's fields that were read as parameters, history or the system prompt."""
    params: dict[str, Any]
    """The parameters as they were read."""
    spelling: dict[str, str]
    """For each field that is one parameter and no more, the name of that parameter."""
    system: _Messages
    """What was read from a field for the system prompt."""
    history: _Messages
    entries: Callable[[_Messages, Callable[[_Messages], list[Any]]], list[Any]]
    """Gives a history in the client's own entries. The function writes each changed run."""
    has_tools: bool
    tapes: list[Tape] = []
    replies: list[Reply] = []
    """Each attempt's answer before any middleware saw it, on whichever protocol."""

    @staticmethod
    def onto_own_protocol(request: Request) -> Forwarded | None:
        """The call's `Forwarded`, if this attempt's route speaks the client's protocol."""
        found: Forwarded | None = request.context.get(Forwarded)
        return found if found and found.protocol == request.route.protocol else None

    def tape(self, request: Request) -> Tape:
        for tape in self.tapes:
            if tape.request is request:
                return tape
        self.tapes.append(Tape(request))
        return self.tapes[-1]
