"""The `openai` section: OpenAI itself, and any server that speaks one of its protocols."""

from ._plugin import OpenAI, OpenAIRoute, OpenAISettings

__all__ = ["OpenAI", "OpenAIRoute", "OpenAISettings"]
