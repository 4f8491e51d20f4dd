"""Scripted stand-ins for models, in process and over HTTP, for testing programs and plugins."""

from ._conformance import Conformance
from ._embeddings import Vectors, word_vector
from ._model import ScriptedModel
from ._script import Answer, Failure, Raw, ScriptedCall
from ._server import Received, ScriptedServer
from ._trial import Nonconformance

__all__ = [
    "Answer",
    "Conformance",
    "Failure",
    "Nonconformance",
    "Raw",
    "Received",
    "ScriptedCall",
    "ScriptedModel",
    "ScriptedServer",
    "Vectors",
    "word_vector",
]
