"""The failures that this plugin tells apart."""

from llmbay import ToolError


class SessionLost(ToolError):
    """The server no longer knows the session, as after a restart, and did not run the call."""


class TimedOut(ToolError, TimeoutError):
    """The server may still be at work on the call, so a conversation holds back the next ones."""
