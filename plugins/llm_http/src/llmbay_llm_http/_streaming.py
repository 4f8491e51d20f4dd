"""Send one request, and pass its response, streamed or whole, through a protocol's decoder."""

import json
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing

import msgspec

from llmbay import Call, Endpoint, Event, Finish, LLMError, PromptCounted

from ._decoder import NOT_THE_PROTOCOL, Decoder
from ._failures import VendorError, request_id
from ._forms import Form
from ._pieces import Body
from ._sse import EventReader
lazy from ._exchange import Exchange

Answer = AsyncGenerator[Event]
_OPENINGS = (b"{", b"data:", b"event:", b"id:", b"retry:", b":", b"[")


class Post(msgspec.Struct, frozen=True):
    """One request of a protocol, and the decoder that is to read its response."""

    path: str
    body: Body
    decoder: Decoder
    headers: Mapping[str, str]
    instead: Callable[[LLMError], Answer | None] | None = None
    """If the server refuses the request outright, this may give an amended one's answer. The
    refusal is then listed among the failed attempts."""
    then: Callable[[Finish], Answer | None] | None = None
    """This may give the rest of an answer that the server has paused, with its own `Finish`."""


def ask(call: Call, write: Callable[[bool], Post], prefers_stream: bool = False) -> Answer:
    """Send `write(streams)`, and yield what its decoder makes of the response.

    `streams` says whether to ask for a stream or for one body, and the decoder gets whichever
    comes. With `prefers_stream`, a caller who reads no deltas gets a stream too.
    """
    form = Form(call, prefers_stream)
    return _answer(call, write(form.streams), form, write)


def stream(
    endpoint: Endpoint,
    path: str,
    body: Body,
    decoder: Decoder,
    headers: Mapping[str, str],
    instead: Callable[[LLMError], Answer | None] | None = None,
) -> Answer:
    """`ask`, for a protocol that only streams."""
    return _answer(endpoint, Post(path, body, decoder, headers, instead))


async def _answer(
    endpoint: Endpoint,
    post: Post,
    form: Form | None = None,
    write: Callable[[bool], Post] | None = None,
) -> Answer:
    exchange, reader, decoder = Exchange(endpoint), EventReader(), post.decoder
    events, watchdog, rest, was_cut = decoder.events, exchange.watchdog, None, False
    watchdog.awaits_body = form is not None and not form.streams
    try:
        with exchange:
            await exchange.open(post.path, post.headers, post.body)
            if form:
                form.note_accepted()
            while chunk := await exchange.next_chunk():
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
                if watchdog.awaits_body and reader.head:
                    watchdog.awaits_body = False
                watchdog.wait(progressed)
            else:
                watchdog.waiter = None
                was_cut = _read_remains(exchange, reader, decoder)
            if not (finish := decoder.finish()):
                if reader.is_json and not was_cut:
                    raise exchange.not_the_protocol(reader.head.decode(errors="replace"))
                raise LLMError(
                    f"{endpoint.route.origin} ended its response before the answer was finished.",
                    code="truncated" if reader.head else "empty_response",
                )
    except LLMError as error:
        is_untouched = not reader.head or (reader.is_json and not events)
        if is_untouched and (rest := _amended(endpoint, post, form, write, error)):
            endpoint.note_resend(error)
        elif not (finish := _finish_despite(error, decoder)):
            if form:
                form.note_failure(error, used_up_wait=watchdog.ran_out and watchdog.awaits_body)
            for event in events:
                if type(event) is PromptCounted:  # The answer is of no use, but it is billed.
                    yield event
            raise
    finally:
        await exchange.close(drain=decoder.ended)
    for event in events:
        yield event
    if rest is None:
        assert finish
        finish = msgspec.structs.replace(finish, request_id=request_id(exchange.headers))
        if (rest := post.then(finish) if post.then else None) is None:
            yield finish
            return
    async with aclosing(rest):
        async for event in rest:
            yield event


def _amended(
    endpoint: Endpoint,
    post: Post,
    form: Form | None,
    write: Callable[[bool], Post] | None,
    refusal: LLMError,
) -> Answer | None:
    """The answer to another request that the server may take, if there is one."""
    is_amendable = refusal.code in ("invalid_request", "context_overflow")
    if is_amendable and post.instead and (amended := post.instead(refusal)):
        return amended
    if form and write and form.change_if_refused(refusal):
        return _answer(endpoint, write(form.streams), form, write)
    return None


def _finish_despite(error: LLMError, decoder: Decoder) -> Finish | None:
    """If the line dies after the finish reason, only the usage is lost."""
    line_died = error.code in ("truncated", "timeout") and not error.vendor_message
    return decoder.finish() if line_died else None


def _read_remains(exchange: Exchange, reader: EventReader, decoder: Decoder) -> bool:
    """Decode what the end of the response has completed, and say whether it was cut short."""
    head = reader.head
    if not head.startswith(_OPENINGS) and not any(each.startswith(head) for each in _OPENINGS):
        raise exchange.not_the_protocol(head.decode(errors="replace"))
    for payload in reader.end():
        try:
            (decoder.feed_body if reader.is_json else decoder.feed)(payload)
        except json.JSONDecodeError, UnicodeError:
            return True
        except NOT_THE_PROTOCOL:
            raise VendorError(payload) from None
    if reader.error is not None and reader.error.rstrip().endswith(b"}"):
        raise VendorError(reader.error)
    return False
