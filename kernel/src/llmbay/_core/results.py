"""What comes back through the chain, whatever the operation."""

from typing import Any, Self

import msgspec


class Usage(msgspec.Struct, frozen=True):
    """The server's counts. Input includes cached tokens, and output includes reasoning."""

    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_1h_tokens: int = 0
    """Those of `cache_write_tokens` that are kept for an hour, which costs more."""
    reported_cost: float | None = None
    """US dollars, if the server said what it charged."""
    service_tier: str | None = None
    """The tier that served, such as `priority` or `flex`. The standard one is None."""
    estimated: bool = False
    """An attempt ended before the server's counts came, so they are llmbay's own."""
    web_searches: int = 0
    """Those that the server ran, and bills apart from the tokens."""
    file_searches: int = 0
    """The same for searches of stored files."""

    def __add__(self, other: Usage) -> Usage:
        if _NOTHING in (self, other):
            return other if self == _NOTHING else self
        mine, theirs = self.reported_cost, other.reported_cost
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cache_write_1h_tokens + other.cache_write_1h_tokens,
            None if mine is None or theirs is None else mine + theirs,
            self.service_tier if self.service_tier == other.service_tier else "mixed",
            self.estimated or other.estimated,
            self.web_searches + other.web_searches,
            self.file_searches + other.file_searches,
        )


_NOTHING = Usage(0, 0)


class FailedAttempt(msgspec.Struct, frozen=True):
    """An attempt that failed before the call ended."""

    model: str | None
    code: str
    message: str
    status: int | None = None
    request_id: str | None = None


class Spent(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one attempt is billed for, whether or not its answer was used."""

    model: str
    usage: Usage | None
    served_model: str | None = None
    base_url: str | None = None
    """Where it went, if that was chosen for the attempt: a pool's endpoint, or the call's own."""


class Record(msgspec.Struct, frozen=True):
    """Something that happened: a reload, a refusal, a retry, a routing choice."""

    kind: str
    message: str
    data: dict[str, Any] = {}


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """What the result of every operation has. A subclass adds the answer."""

    model: str = ""
    """The `route/model-id` that answered."""
    usage: Usage | None = None
    """None if the server gave no counts."""
    served_model: str | None = None
    """The server's own name for the model."""
    request_id: str | None = None
    """The server's id for the request, for its support desk."""
    failed_attempts: tuple[FailedAttempt, ...] = ()
    """What went wrong on the way."""
    spent: tuple[Spent, ...] = ()
    """Every billed attempt of the call: repairs, summaries and other models' included."""
    records: tuple[Record, ...] = ()
    """What middleware decided on the way, such as the router's choice."""
    cached: bool = False
    """The result was replayed, and no model was asked."""

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return msgspec.structs.replace(self, **changes)


class Event(msgspec.Struct, frozen=True):
    """Middleware and callers see deltas, then one `Done`. Other objects pass through untouched."""


class Delta(Event, frozen=True):
    """Output of the model. Once one has reached the caller, starting over takes a `Restart`."""


class Restart(Event, frozen=True):
    """Discard what came before: the answer starts again."""

    cause: FailedAttempt


class Done(Event, frozen=True):
    """The last event of a call that succeeded."""

    reply: Any
    """The operation's `Result`, which for chat is a `Reply`."""
