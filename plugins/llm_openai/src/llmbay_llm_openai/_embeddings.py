"""Embeddings on OpenAI's protocol, and on Ollama's own, which alone can be told not to cut text."""

import dataclasses
import sys
from array import array
from typing import Any

import msgspec

from llmbay import Call, Embeddings, EmbedRequest, LLMError, Usage
from llmbay_llm_http import VendorError, post_embed, usage_from

_FIXED = ("model", "input", "dimensions")
_OLLAMAS_PORT = ":11434"
_GOOGLES_ORIGIN = "https://generativelanguage.googleapis.com"
_GOOGLES_SMALLEST_LIMIT = 2048  # tokens
_TOO_LONG = (
    "is too large to process",  # llama.cpp, with a 500
    "larger than the max context size",
    "input length exceeds",
    "maximum input length",
)


class _Entry(msgspec.Struct, gc=False):
    embedding: bytes | list[float]
    """As bytes, it came in base64."""
    index: int | None = None


class _Body(msgspec.Struct):
    data: list[_Entry] | None = None
    model: str | None = None
    usage: Any = None
    error: Any = None


class _OllamaBody(msgspec.Struct):
    embeddings: list[list[float]]
    model: str | None = None
    prompt_eval_count: Any = None


_BODY, _OLLAMA_BODY = msgspec.json.Decoder(_Body), msgspec.json.Decoder(_OllamaBody)


async def embed(call: Call, preset: str | None) -> Embeddings:
    request: EmbedRequest = call.request
    origin = call.route.origin or ""
    may_be_ollama = origin.endswith(_OLLAMAS_PORT) and call.facts.cuts_prompts is not False
    on_ollama = preset == "ollama" or (preset is None and may_be_ollama)
    if preset == "gemini" or origin == _GOOGLES_ORIGIN:
        _refuse_what_google_may_cut(call)
    if fixed := request.params.extra_body.keys() & _FIXED:
        message = f"extra_body cannot change {min(fixed)!r}, which embed's own arguments set."
        raise LLMError(f"{message} Remove it.", code="invalid_request")
    body: dict[str, Any] = {"model": request.model_id, "input": request.texts}
    if request.dimensions:
        body["dimensions"] = request.dimensions
    try:
        if on_ollama:
            body["truncate"] = False
            return await post_embed(_at_root(call), "/api/embed", body, _read_ollama, {})
        # Base64 does not say what kind of number it holds, and some servers offer several.
        is_float32 = not any(name.endswith("dtype") for name in request.params.extra_body)
        body["encoding_format"] = "base64" if is_float32 else "float"
        return await post_embed(call, "/embeddings", body, _read, {})
    except LLMError as error:
        said = error.vendor_message or ""
        if error.code == "context_overflow" or any(phrase in said for phrase in _TOO_LONG):
            error.code, error.retryable = "context_overflow", False
            error.args = (
                f"A text is too long for {request.model}: {said.rstrip('.')}. "
                "Split it into shorter passages.",
            )
        raise


def _refuse_what_google_may_cut(call: Call) -> None:
    """On this protocol Google cannot be asked to count, but a token is at least one byte."""
    limit = call.facts.max_input or _GOOGLES_SMALLEST_LIMIT
    if (size := max(len(text.encode()) for text in call.request.texts)) > limit:
        raise LLMError(
            f"A text of {size:,} bytes may be over the {limit:,} tokens that {call.request.model} "
            "reads, and Google would cut it without a word. Nothing was sent. Split it, or embed "
            "on a route of the `gemini` section, which counts its tokens.",
            code="context_overflow",
        )


def _at_root(call: Call) -> Call:
    root = str(call.route.base_url).removesuffix("/v1")
    return dataclasses.replace(call, route=call.route.at(root, call.route.api_key_env))


def _read(content: bytes) -> Embeddings:
    body = _BODY.decode(content)
    if body.error:
        raise VendorError(content)
    if body.data is None:
        raise ValueError("the body has no `data`")
    entries = body.data
    if any(entry.index is not None for entry in entries):
        entries.sort(key=lambda entry: entry.index or 0)  # Google leaves out an index of 0
        if any((entry.index or 0) != place for place, entry in enumerate(entries)):
            raise LLMError(
                "The server's vectors have a missing or repeated index, so nobody knows which "
                "text each belongs to. Try `max_batch: 1` for this model.",
                code="bad_response",
            )
    vectors = [_vector(entry.embedding) for entry in entries]
    return Embeddings(vectors, usage=usage_from(body.usage, _usage), served_model=body.model)


def _vector(embedding: bytes | list[float]) -> array[float]:
    vector = array("f", embedding)
    if sys.byteorder == "big" and isinstance(embedding, bytes):
        vector.byteswap()
    return vector


def _usage(counts: Any) -> Usage:
    return Usage(counts.get("prompt_tokens") or counts["total_tokens"], 0)


def _read_ollama(content: bytes) -> Embeddings:
    body = _OLLAMA_BODY.decode(content)
    usage = usage_from(body.prompt_eval_count, lambda count: Usage(count, 0))
    return Embeddings(list(map(_vector, body.embeddings)), usage=usage, served_model=body.model)
