"""Embedding as an operation: one request's defaults, its hook, and the check of its vectors."""

import math
import sys
from array import array
from collections.abc import Iterable

from .._core.errors import LLMError
from .._core.operations import Assembler, Operation
from .._core.routes import Route
from .request import EmbedRequest
from .result import Embeddings, Vector

_HIGHEST_BYTE = 3 if sys.byteorder == "little" else 0


class LastRoute:
    """In a request's context, it is told the route of each attempt."""

    route: Route | None = None


def _prepared(request: EmbedRequest) -> EmbedRequest:
    route = request.route
    if last := request.context.get(LastRoute):
        last.route = route.chosen_from or route
    return request.replace(params=route.params(request.model_id, request.params))


class _Checker(Assembler):
    __slots__ = ()

    def result(self) -> Embeddings:
        result, request = super().result(), self.request
        if not isinstance(result, Embeddings):
            raise TypeError(f"llmbay_embed must give Embeddings, and not {type(result).__name__}.")
        try:
            vectors = list(map(_packed, result.vectors))
        except TypeError, OverflowError:
            fault: str | None = "a vector that is not a list of numbers"
        else:
            fault = _fault(vectors, request)
        if fault is None:
            return result.replace(vectors=vectors)
        raise LLMError(
            f"{request.model} gave {fault}. Check that it is an embedding model"
            f"{', and one that takes dimensions=' if request.dimensions else ''}.",
            code="bad_response",
            request_id=result.request_id,
        )


def _packed(values: Iterable[float]) -> Vector:
    return values if isinstance(values, array) and values.typecode == "f" else array("f", values)


def _fault(vectors: list[Vector], request: EmbedRequest) -> str | None:
    if len(vectors) != len(request.texts):
        return f"{len(vectors)} vectors for {len(request.texts)} texts"
    for vector in vectors:
        if not vector:
            return "an empty vector"
        if len(vector) != (size := request.dimensions or len(vectors[0])):
            return f"a vector of {len(vector)} numbers where {size} were expected"
        if not _is_finite(vector):
            return "a vector that holds NaN or infinity"
    return None


def _is_finite(vector: Vector) -> bool:
    # Looking at every number would cost more than the rest of the call. NaN and infinity have
    # every bit of the exponent set, which shows in one byte that hardly any other number shares.
    highest = vector.tobytes()[_HIGHEST_BYTE::4]
    return not (0x7F in highest or 0xFF in highest) or all(map(math.isfinite, vector))


EMBED = Operation("embed", "llmbay_embed", _prepared, _Checker)
