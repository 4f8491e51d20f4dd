"""The entries of a journal. Their JSON is the stored format.

A reader refuses a kind that it does not know, so a new kind needs no new format. A change to the
meaning of an existing kind does.
"""

from typing import Any

import msgspec

from llmbay import Message, Record, Reply, ToolResult
from llmbay_llm_retry import Retried
from llmbay_tokens import Charge


class _Entry(msgspec.Struct, frozen=True, tag_field="kind"):
    pass


class Selected(_Entry, frozen=True, tag="select"):
    model: str | None
    reasoning_effort: str | None
    effort_for: str | None = None
    """The model that the effort belongs to, which without `model` is the setting's of the time."""


class SystemSet(_Entry, frozen=True, tag="system"):
    text: str


class Prompted(_Entry, frozen=True, tag="prompt", omit_defaults=True):
    turn: int
    messages: list[Message]
    imported: bool = False
    """The messages are a whole turn that was taken elsewhere."""
    imported_with: int = 0
    """How many imported turns came with this prompt, just before it."""


class MediaLeftOut(_Entry, frozen=True, tag="left_out"):
    """The images and documents so far, from this message of those sent, are sent no more."""

    start: int


class Summarized(_Entry, frozen=True, tag="summary"):
    key: str
    """Names the messages that it stands for, and the model."""
    text: str


class Undone(_Entry, frozen=True, tag="undo"):
    turn: int


class Asked(_Entry, frozen=True, tag="step"):
    step: int
    model: str
    params: dict[str, Any]
    reserved: float
    """What counts against a spending cap until the request ends."""


class Routed(_Entry, frozen=True, tag="route"):
    step: int
    choice: Record


class RetrySpent(_Entry, frozen=True, tag="retry"):
    turn: int
    step: int
    retry: Retried


class Replied(_Entry, frozen=True, tag="reply", omit_defaults=True):
    step: int
    reply: Reply
    charges: tuple[Charge, ...]
    value_names: tuple[str, ...] = ()
    """The names of the `values` that its calls were made with."""


class Failed(_Entry, frozen=True, tag="failure"):
    """A request that ended without a usable reply."""

    step: int
    code: str
    message: str
    partial: Message | None = None
    charges: tuple[Charge, ...] = ()
    """The attempts that are billed all the same."""
    reserved: float = 0
    """Only in journals of 0.1.0: the estimated cost of a request that broke off, under a cap."""


class CallWaiting(_Entry, frozen=True, tag="tool_wait"):
    """The call must not run without a yes."""

    step: int
    position: int
    name: str


class CallDecided(_Entry, frozen=True, tag="approval"):
    step: int
    position: int
    name: str
    approved: bool
    reason: str


class CallStarted(_Entry, frozen=True, tag="tool_start"):
    step: int
    position: int
    name: str
    idempotency_key: str


class CallEnded(_Entry, frozen=True, tag="tool_result"):
    step: int
    position: int
    name: str
    result: ToolResult


class Nested(_Entry, frozen=True, tag="nested"):
    """An entry of the conversation that runs as the tool of this call."""

    step: int
    position: int
    entry: Entry


Entry = (
    Selected
    | SystemSet
    | Prompted
    | Undone
    | Asked
    | Routed
    | RetrySpent
    | Replied
    | Failed
    | MediaLeftOut
    | Summarized
    | Nested
    | CallWaiting
    | CallDecided
    | CallStarted
    | CallEnded
)
# Any plugin can put any object in a record's data, and that must not cost the reply.
encode = msgspec.json.Encoder(enc_hook=repr).encode
decode = msgspec.json.Decoder(Entry).decode
