"""Conversations that survive a crash, and the loop that runs a model's tool calls."""

from ._approval import ApprovalNeeded, WaitingCall
from ._conversation import AsyncConversation, Conversation, conversation_names
from ._errors import ConversationBusy, JournalError, SpendingCapReached, StepLimitReached
from ._events import StepFinished, StepStarted, ToolFinished, ToolStarted
from ._functions import idempotent
from ._totals import Totals
from ._turn import AsyncTurn, Turn

__all__ = [
    "ApprovalNeeded",
    "AsyncConversation",
    "AsyncTurn",
    "Conversation",
    "ConversationBusy",
    "JournalError",
    "SpendingCapReached",
    "StepFinished",
    "StepLimitReached",
    "StepStarted",
    "ToolFinished",
    "ToolStarted",
    "Totals",
    "Turn",
    "WaitingCall",
    "conversation_names",
    "idempotent",
]
