"""Send `model="task/NAME"` to the first listed model that can do the job and is up."""

from ._choice import Candidate, explain
from ._plugin import OnRoute, Router

__all__ = ["Candidate", "OnRoute", "Router", "explain"]
