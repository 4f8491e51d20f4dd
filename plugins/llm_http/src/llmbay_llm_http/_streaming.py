"""Stream one response through a protocol's decoder."""

from __future__ import annotations

import json
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING

import msgspec

from llmbay import Endpoint, Event, LLMError

from ._decoder import NOT_THE_PROTOCOL, Decoder
from ._failures import VendorError, request_id
from ._sse import EventReader

if TYPE_CHECKING:
    from ._exchange import Exchange


async def stream(
    endpoint: Endpoint,
    path: str,
    body: bytes,
    decoder: Decoder,
    headers: Mapping[str, str],
    instead: Callable[[LLMError], AsyncGenerator[Event, None] | None] = lambda refusal: None,
) -> AsyncGenerator[Event, None]:
    """POST `body`, and yield what `decoder` makes of the response.

    If the server refuses the request outright, `instead` may give an amended one's stream. The
    refusal is then listed among the failed attempts.
    """
    from ._exchange import Exchange  # late, because it loads the HTTP stack

    exchange, reader, events = Exchange(endpoint), EventReader(), decoder.events
    try:
        with exchange.guarded() as watchdog:
            async for chunk in await exchange.open(path, headers, body):
                watchdog.waiter, progressed, failure = None, False, None
                try:
                    for payload in reader.feed(chunk):
                        if not decoder.ended:
                            progressed |= decoder.feed(payload)
                except VendorError as error:
                    failure = error  # the deltas before it still belong to the caller
                for event in events:
                    yield event
                events.clear()
                if decoder.ended:
                    break
                if failure or reader.error is not None:
                    raise failure or VendorError(reader.error)
                watchdog.wait(progressed)
            else:
                watchdog.waiter = None
                _read_remains(exchange, reader, decoder)
    except LLMError as error:
        if error.code == "invalid_request" and not reader.head and (amended := instead(error)):
            endpoint.note_resend(error)
            async with aclosing(amended):
                async for event in amended:
                    yield event
            return
        # If the line dies after the finish reason, only the usage is lost.
        if (
            error.vendor_message
            or error.code not in ("truncated", "timeout")
            or not decoder.finish()
        ):
            raise
    finally:
        await exchange.close(drain=decoder.ended)
    for event in events:
        yield event
    if finish := decoder.finish():
        yield msgspec.structs.replace(finish, request_id=request_id(exchange.headers))
    else:
        raise LLMError(
            f"{endpoint.route.origin} ended the stream before the answer was finished.",
            code="truncated" if reader.head else "empty_response",
            request_id=request_id(exchange.headers),
        )


def _read_remains(exchange: Exchange, reader: EventReader, decoder: Decoder) -> None:
    head = reader.head
    fields = (b"data:", b"event:", b"id:", b"retry:", b":", b"{", b"[")
    if not any(head.startswith(field) or field.startswith(head) for field in fields):
        raise exchange.not_the_protocol(head.decode(errors="replace"))
    for payload in reader.end():
        try:
            decoder.feed(payload)
        except (json.JSONDecodeError, UnicodeError):
            return  # cut in the middle
        except NOT_THE_PROTOCOL:
            raise VendorError(payload) from None
    if reader.error is not None and reader.error.rstrip().endswith(b"}"):
        raise VendorError(reader.error)
    if head[:1] in (b"{", b"[") and not decoder.finish():
        raise exchange.not_the_protocol(head.decode(errors="replace"))
