"""The `gemini` section and route: Google's generateContent protocol, and its embeddings."""

from ._plugin import Gemini
from ._settings import GeminiRoute, GeminiSettings

__all__ = ["Gemini", "GeminiRoute", "GeminiSettings"]
