"""Read a request for embeddings, and write its answer, as OpenAI's protocol has them."""

import struct
from typing import Any

import msgspec

from llmbay import Embeddings

from ._access import refuse_misleading_names, refuse_own_endpoint
from ._json import FIELDS, parse
from ._refusal import Refusal


class AskedVectors(msgspec.Struct):
    model: object
    texts: list[str]
    dimensions: Any
    is_packed: bool
    others: dict[str, Any]


def read_request(body: bytes) -> AskedVectors:
    others = {name: parse(text) for name, text in parse(body, FIELDS).items()}
    refuse_own_endpoint(others)
    refuse_misleading_names(others, ("model", "input"))
    given, form = others.pop("input", None), others.pop("encoding_format", None)
    texts = [given] if isinstance(given, str) else given
    if not (isinstance(texts, list) and texts and all(isinstance(text, str) for text in texts)):
        raise Refusal(
            400,
            "`input` must be text, or a list of texts. The numbers of tokens mean something else "
            "to each model; in LangChain, set check_embedding_ctx_length=False.",
        )
    if form not in (None, "float", "base64"):
        raise Refusal(400, "`encoding_format` must be float or base64.")
    model, dimensions = others.pop("model", None), others.pop("dimensions", None)
    return AskedVectors(model, texts, dimensions, form == "base64", others)


def write_answer(asked: AskedVectors, result: Embeddings) -> bytes:
    layout = struct.Struct(f"<{result.dimensions}f")
    data = [
        {
            "object": "embedding",
            "index": index,
            # Bytes are written in base64.
            "embedding": layout.pack(*vector) if asked.is_packed else vector.tolist(),
        }
        for index, vector in enumerate(result.vectors)
    ]
    tokens = result.usage.input_tokens if result.usage else 0
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    model = result.served_model or result.model
    return msgspec.json.encode({"object": "list", "model": model, "data": data, "usage": usage})
