"""Run a Hugging Face chat model in this process. torch is imported at the first call."""

from ._plugin import Local

__all__ = ["Local"]
