"""Count with OpenAI's vocabularies, in the layout in which its models read a request."""

import re
from collections.abc import Sequence

lazy import tiktoken

from llmbay import Request, Tool

from .counter import Vocabulary, why_layout_varies
from .declarations import as_typescript

ENCODING_NAME = re.compile(r"[a-z]+\d+k_[a-z]+")
_KNOWN_LAYOUT = re.compile(r"(openai[/.])?(gpt-[345]|o\d)")
_ONE_TOKEN_SHORTER = re.compile(r"(openai[/.])?(gpt-5|o\d)")
# tiktoken's pattern overflows its stack on a long run without a break, and is slow before that.
_LONGEST_RUN = 10_000
_LONG_RUN = re.compile(rf"(?<!\S)\S{{{_LONGEST_RUN}}}|(?<!\s)\s{{{_LONGEST_RUN}}}")


def encoding_for(model_id: str) -> str | None:
    """The model's encoding. Asking tiktoken for it would import tiktoken for every model."""
    name = re.sub(r"^(openai[/.]|ft:)", "", model_id)
    if re.match(r"gpt-(3\.5|4($|[-:]))", name):
        return "cl100k_base"
    return "o200k_base" if re.match(r"(chat)?gpt-(\d|oss)|o\d($|-)", name) else None


class Tiktoken(Vocabulary):
    per_message, per_call, per_result = 4, 8, 6

    def __init__(self, name: str) -> None:
        super().__init__(name)
        if name not in tiktoken.list_encoding_names():
            raise LookupError(f"tiktoken has only {', '.join(tiktoken.list_encoding_names())}")
        self._encoding = tiktoken.get_encoding(name)

    def encode(self, text: str) -> int:
        step = _LONGEST_RUN if len(text) > _LONGEST_RUN and _LONG_RUN.search(text) else len(text)
        pieces = (text[start : start + step] for start in range(0, len(text), step or 1))
        return sum(len(self._encoding.encode_ordinary(piece)) for piece in pieces)

    def total(self, request: Request) -> int:
        return super().total(request) - bool(_ONE_TOKEN_SHORTER.match(request.model_id))

    def preamble(self, tools: Sequence[Tool]) -> int:
        return 3 + (20 + self.tools(tools) if tools else 0)

    def declaration(self, tool: Tool) -> str:
        return as_typescript(tool)

    def why_inexact(self, request: Request) -> str | None:
        if encoding_for(request.model_id) != self.name or not _KNOWN_LAYOUT.match(request.model_id):
            return f"{self.name} and OpenAI's framing stand in for this model's own"
        return why_layout_varies(request)
