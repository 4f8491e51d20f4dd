"""Write an answer as a server of Chat Completions, Responses or Messages does."""

from ._anthropic import MessagesWriter
from ._chat import ChatWriter
from ._responses import ResponsesWriter
from ._writer import AnswerWriter, token_bytes

__all__ = ["AnswerWriter", "token_bytes", "writer_for"]

_WRITERS: dict[str, type[AnswerWriter]] = {
    "chat": ChatWriter,
    "responses": ResponsesWriter,
    "anthropic": MessagesWriter,
}


def writer_for(protocol: str, model: str, serial: str) -> AnswerWriter:
    """The writer for `chat`, `responses` or `anthropic`. `serial` goes into the answer's ids."""
    return _WRITERS[protocol](model, serial)
