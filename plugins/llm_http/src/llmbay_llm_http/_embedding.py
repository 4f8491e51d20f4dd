"""Post one request for embeddings, and read its one body. The kernel checks the vectors."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from llmbay import Call, Embeddings, LLMError, deep_merge

from ._encoding import to_json
from ._failures import request_id
lazy from ._exchange import Exchange

_MOST_BYTES_PER_TEXT = 2**20  # of the response; this is room for 30,000 numbers written out


async def post_embed(
    call: Call,
    path: str,
    body: dict[str, Any],
    read: Callable[[bytes], Embeddings],
    headers: Mapping[str, str],
) -> Embeddings:
    """POST `body` with `extra_body` laid over it, and return what `read` makes of the response.

    `read` raises `VendorError` for an error inside a 200, and `ValueError` for another protocol.
    """
    params, exchange = call.request.params, Exchange(call)
    content = to_json(deep_merge(body, params.extra_body))
    exchange.watchdog.awaits_body = True
    try:
        with exchange:
            await exchange.open(path, {**headers, **params.extra_headers}, content)
            answer = await exchange.read(_MOST_BYTES_PER_TEXT * len(call.request.texts))
            if not answer.strip():
                raise LLMError(f"{call.route.origin} sent an empty body.", code="empty_response")
            try:
                return read(answer).replace(request_id=request_id(exchange.headers))
            except msgspec.DecodeError as error:
                # A body that ends with its connection can be cut without HTTP noticing.
                if "truncated" not in str(error):
                    raise
                message = f"{call.route.origin} ended its answer before it was whole."
                raise LLMError(message, code="truncated") from None
    finally:
        await exchange.close(drain=False)
