"""Send invalid structured output back to the model with its errors, a bounded number of times."""

from ._plugin import Structured

__all__ = ["Structured"]
