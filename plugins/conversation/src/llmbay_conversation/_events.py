"""What a turn yields besides the kernel's deltas and its one closing `Done`."""

from llmbay import Event, Reply, ToolCall, ToolResult


class StepStarted(Event, frozen=True):
    """`model` is about to be asked."""

    step: int
    model: str


class StepFinished(Event, frozen=True):
    """The step's reply is whole and in the journal."""

    reply: Reply


class ToolStarted(Event, frozen=True):
    """The call is checked and approved, and runs once the caller reads on."""

    call: ToolCall


class ToolFinished(Event, frozen=True):
    """The result is in the journal. A call that was never run has one too."""

    call: ToolCall
    result: ToolResult
    error: BaseException | None = None
    """What the tool raised. The model is told only its class, unless it is a `ToolError`."""
