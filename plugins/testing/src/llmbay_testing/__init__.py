"""Scripted stand-ins for models, in process and over HTTP, for testing programs and plugins."""

from ._model import ScriptedModel
from ._script import Answer, Failure, Raw, ScriptedCall
from ._server import Received, ScriptedServer

__all__ = [
    "Answer",
    "Failure",
    "Raw",
    "Received",
    "ScriptedCall",
    "ScriptedModel",
    "ScriptedServer",
]
