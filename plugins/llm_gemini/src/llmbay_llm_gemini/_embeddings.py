"""Embeddings on the Gemini API, through batchEmbedContents.

The server cuts a text that is too long without a word, and cannot be told not to. So it is first
asked to count each text that might be.
"""

import dataclasses
from array import array
from typing import Any

import msgspec

from llmbay import Call, Embeddings, EmbedRequest, LLMError, Usage
from llmbay_llm_http import VendorError, post_embed

from ._extras import usage_in
from ._settings import method_path, model_name

_FIXED = ("model", "content", "requests", "outputDimensionality", "output_dimensionality")
_SMALLEST_LIMIT = 2048  # tokens; it is assumed of a model that nobody knows


class _Entry(msgspec.Struct, gc=False):
    values: list[float]


class _Body(msgspec.Struct, rename="camel"):
    embeddings: list[_Entry] | None = None
    usage_metadata: Any = None
    total_tokens: int | None = None
    error: Any = None


_BODY = msgspec.json.Decoder(_Body)


async def embed(call: Call) -> Embeddings:
    call, shared = take_parameters(call)
    request: EmbedRequest = call.request
    shared["model"] = model_name(call)
    if request.dimensions:
        shared["outputDimensionality"] = request.dimensions
    for text in request.texts:
        await _refuse_if_too_long(call, text)
    body = {"requests": [{**shared, "content": _content(text)} for text in request.texts]}
    return await post_embed(call, method_path(call, "batchEmbedContents"), body, _read_vectors, {})


def take_parameters(call: Call) -> tuple[Call, dict[str, Any]]:
    """The call apart from its extra_body, which Google takes with each text."""
    request: EmbedRequest = call.request
    parameters = dict(request.params.extra_body)
    if fixed := parameters.keys() & _FIXED:
        message = f"extra_body cannot change {min(fixed)!r}, which embed's own arguments set."
        raise LLMError(f"{message} Remove it.", code="invalid_request")
    params = request.params.model_copy(update={"extra_body": {}})
    return dataclasses.replace(call, request=request.replace(params=params)), parameters


async def _refuse_if_too_long(call: Call, text: str) -> None:
    limit = call.facts.max_input or _SMALLEST_LIMIT
    if len(text.encode()) <= limit:  # A token is at least one byte.
        return
    body = {"contents": [_content(text)]}
    counted = await post_embed(call, method_path(call, "countTokens"), body, _read_count, {})
    if counted.usage and (tokens := counted.usage.input_tokens) > limit:
        raise LLMError(
            f"A text is too long for {call.request.model}: it has {tokens:,} tokens, and the "
            f"model reads {limit:,}. Split it into shorter passages or, if the model reads more, "
            "set its max_input under `models:`.",
            code="context_overflow",
        )


def _content(text: str) -> dict[str, Any]:
    return {"parts": [{"text": text}]}


def _decoded(content: bytes) -> _Body:
    body = _BODY.decode(content)
    if body.error:
        raise VendorError(content)
    return body


def _read_vectors(content: bytes) -> Embeddings:
    body = _decoded(content)
    if body.embeddings is None:
        raise ValueError("the body has no `embeddings`")
    vectors = [array("f", entry.values) for entry in body.embeddings]
    return Embeddings(vectors, usage=usage_in(body.usage_metadata))


def _read_count(content: bytes) -> Embeddings:
    if (tokens := _decoded(content).total_tokens) is None:
        raise ValueError("the body has no `totalTokens`")
    return Embeddings([], usage=Usage(tokens, 0))
