"""Scripted embeddings. They have their own queue, so that they use up none of the answers."""

import base64
import copy
import json
import math
import re
import struct
import zlib
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from llmbay import Embeddings, EmbedRequest, ErrorCode, LLMError, Usage

from ._script import Answer, Failure, Raw, Script

_DIMENSIONS = 256
EMBEDDING_PATHS = ("/embeddings", ":batchEmbedContents", ":countTokens")


def word_vector(text: str, dimensions: int | None = None) -> list[float]:
    """A unit vector that is always the same for a text, and near those that share its words."""
    counts = [0] * (dimensions or _DIMENSIONS)
    for word in _words(text):
        counts[zlib.crc32(word.encode()) % len(counts)] += 1
    length = math.hypot(*counts)
    return array("f", [count / length for count in counts]).tolist()


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower()) or [text]


@dataclass(frozen=True)
class Vectors:
    """A turn that gives exactly these vectors, be they right or wrong."""

    values: Sequence[Sequence[float]]
    served_model: str | None = None


def _vectors(turn: Vectors | Answer, texts: Sequence[str], dimensions: int | None) -> Vectors:
    if isinstance(turn, Vectors):
        return turn
    return Vectors([word_vector(text, dimensions) for text in texts])


def _tokens(texts: Sequence[str]) -> int:
    return sum(len(_words(text)) for text in texts)


class ModelEmbeddings(Script[EmbedRequest, Vectors | LLMError]):
    def fails(self, code: ErrorCode, message: str = "A scripted failure.", **details: Any) -> Self:
        return self.plays(LLMError(message, code, **details))

    def embed(self, request: EmbedRequest) -> Embeddings:
        turn, _ = self._take(request)
        if isinstance(turn, LLMError):
            raise copy.copy(turn)  # a turn may repeat, and the kernel writes on errors
        given = _vectors(turn, request.texts, request.dimensions)
        return Embeddings(
            [array("f", values) for values in given.values],
            usage=Usage(_tokens(request.texts), 0),
            served_model=given.served_model,
        )


class _HasBody(Protocol):
    @property
    def body(self) -> Any: ...


class ServerEmbeddings[R: _HasBody](Script[R, Vectors | Failure | Raw]):
    def fails(self, status: int, message: str = "A scripted failure.", **details: Any) -> Self:
        return self.plays(Failure(status, message, **details))

    def respond(self, request: R) -> tuple[Failure | Raw, int]:
        """The next turn on OpenAI's protocol or Gemini's, and the number of the request."""
        if "contents" in request.body:  # Gemini's count of tokens, which takes no turn
            return _json({"totalTokens": _tokens(_texts_in(request.body["contents"]))}), 0
        turn, number = self._take(request)
        if isinstance(turn, (Failure, Raw)):
            return turn, number
        asked = request.body
        if "requests" in asked:
            return _json(_gemini_body(turn, asked["requests"])), number
        texts = [asked["input"]] if isinstance(asked["input"], str) else asked["input"]
        given = _vectors(turn, texts, asked.get("dimensions"))
        written = _in_base64 if asked.get("encoding_format") == "base64" else list
        body = {
            "object": "list",
            "model": given.served_model or asked["model"],
            "data": [
                {"object": "embedding", "index": index, "embedding": written(values)}
                for index, values in enumerate(given.values)
            ],
            "usage": dict.fromkeys(("prompt_tokens", "total_tokens"), _tokens(texts)),
        }
        return _json(body), number


def _json(body: dict[str, Any]) -> Raw:
    return Raw([json.dumps(body).encode()], 200, {"content-type": "application/json"})


def _gemini_body(turn: Vectors | Answer, requests: list[Any]) -> dict[str, Any]:
    texts = _texts_in([request["content"] for request in requests])
    given = _vectors(turn, texts, requests[0].get("outputDimensionality"))
    return {
        "embeddings": [{"values": list(values)} for values in given.values],
        "usageMetadata": {"promptTokenCount": _tokens(texts)},
    }


def _texts_in(contents: list[Any]) -> list[str]:
    return ["".join(part.get("text", "") for part in content["parts"]) for content in contents]


def _in_base64(values: Sequence[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(values)}f", *values)).decode()
