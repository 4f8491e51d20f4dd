"""The `anthropic` section and route: the Messages protocol."""

from ._plugin import Anthropic
from ._settings import AnthropicRoute, AnthropicSettings

__all__ = ["Anthropic", "AnthropicRoute", "AnthropicSettings"]
