"""Run many prompts: over an iterable, or from one file to another with resumption."""

from ._errors import BatchError, NoModelError
from ._job import Summary, complete_file
from ._many import Prompt, Result, complete_many

__all__ = [
    "BatchError",
    "NoModelError",
    "Prompt",
    "Result",
    "Summary",
    "complete_file",
    "complete_many",
]
