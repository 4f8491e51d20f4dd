"""Embeddings on Vertex, which has one method for Gemini's models and another for the older ones.

Unlike the Gemini API, Vertex can be told not to cut a text, and says so if it did.
"""

from array import array
from typing import Any

import msgspec

from llmbay import Call, Embeddings, EmbedRequest, LLMError, Usage
from llmbay_llm_http import VendorError, post_embed

from ._embeddings import take_parameters
from ._extras import usage_in
from ._settings import method_path


class _Statistics(msgspec.Struct):
    truncated: bool = False
    token_count: float | None = None


class _Entry(msgspec.Struct):
    values: list[float]
    statistics: _Statistics = msgspec.field(default_factory=_Statistics)


class _Prediction(msgspec.Struct):
    embeddings: _Entry


class _Body(msgspec.Struct, rename="camel"):
    """Each method fills one of the first three fields."""

    embedding: _Entry | None = None
    embeddings: list[_Entry] = []
    predictions: list[_Prediction] = []
    truncated: bool = False
    usage_metadata: Any = None
    error: Any = None


_BODY = msgspec.json.Decoder(_Body)


async def embed_on_vertex(call: Call) -> Embeddings:
    call, parameters = take_parameters(call)
    method, body = _method_and_body(call.request, parameters)
    return await post_embed(call, method_path(call, method), body, _read, {})


def _method_and_body(
    request: EmbedRequest, parameters: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    config: dict[str, Any] = {"autoTruncate": False}
    if request.dimensions:
        config["outputDimensionality"] = request.dimensions
    if "gemini" not in request.model_id:
        # This method knows only one spelling, and would ignore the other.
        shared = {"task_type" if k == "taskType" else k: v for k, v in parameters.items()}
        instances = [{**shared, "content": text} for text in request.texts]
        return "predict", {"instances": instances, "parameters": config}
    config |= parameters
    contents = [{"role": "user", "parts": [{"text": text}]} for text in request.texts]
    each = [{"content": content, "embedContentConfig": config} for content in contents]
    return (
        ("embedContent", each[0]) if len(each) == 1 else ("batchEmbedContents", {"requests": each})
    )


def _read(content: bytes) -> Embeddings:
    body = _BODY.decode(content)
    if body.error:
        raise VendorError(content)
    predicted = [prediction.embeddings for prediction in body.predictions]
    entries = [body.embedding] if body.embedding else body.embeddings or predicted
    if body.truncated or any(entry.statistics.truncated for entry in entries):
        message = "Vertex cut a text that is too long. Split it into shorter passages."
        raise LLMError(message, code="context_overflow")
    counted = sum(entry.statistics.token_count or 0 for entry in entries)
    usage = Usage(int(counted), 0) if counted else usage_in(body.usage_metadata)
    return Embeddings([array("f", entry.values) for entry in entries], usage=usage)
