"""Why a conversation stopped, where no model is to blame. Each is an `LLMError`."""

from llmbay import LLMError


class ConversationBusy(LLMError):
    """Another process, thread or task is running a turn of this conversation."""


class JournalError(LLMError):
    """The journal cannot be read or written."""


class StepLimitReached(LLMError):
    """The model was still calling tools after `max_steps` steps."""


class SpendingCapReached(LLMError):
    """The next step would pass `max_cost`, or nobody can tell whether it would."""
