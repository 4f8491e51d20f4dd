"""Send a client's request on in its own protocol, and keep the answer as the server wrote it.

Only what middleware or the settings have changed is written anew, by the protocol's own writers.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from llmbay import Call, Finish, Message, Params, Request, Tool, deep_merge

from ._decoder import Decoder
from ._forwarded import Forwarded

Messages = tuple[Message, ...]
_ANY_QUESTION = Message.user("?")
_NO_PARAMS = Params.model_construct()
_EXTRAS = ("extra_body", "extra_headers")


class Writers(NamedTuple):
    body: Callable[[Call], dict[str, Any]]
    """A whole request, before `extra_body` is laid over it."""
    entries: Callable[[Messages], list[Any]]
    """Any run of messages, as entries of a history."""
    history_field: str = "messages"
    system_field: str | None = None


def forwarded_body(call: Call, forwarded: Forwarded, writers: Writers) -> dict[str, Any]:
    """The whole body but for `model` and `stream`."""
    request: Request = call.request

    def written(**changes: Any) -> dict[str, Any]:
        alone = request.replace(messages=(_ANY_QUESTION,), tools=())
        return writers.body(dataclasses.replace(call, request=alone.replace(**changes)))

    body: dict[str, Any] = forwarded.fields | request.params.extra_body
    _change_parameters(body, request, forwarded, written)
    if request.tools:
        tools = [t.memo.get(Forwarded) or written(tools=(t,))["tools"][0] for t in request.tools]
        body["tools"] = tools + list(body.get("tools") or ())
    elif forwarded.has_tools:  # Middleware has taken them all away.
        body.pop("tool_choice", None)
        body.pop("parallel_tool_calls", None)
    history = request.messages
    if field := writers.system_field:
        system, history = _split_system(history, forwarded)
        if system != forwarded.system:
            body.pop(field, None)
            if anew := written(messages=(*system, _ANY_QUESTION)).get(field):
                body[field] = anew
            else:
                history = request.messages
    if history != forwarded.history or writers.history_field not in body:
        body[writers.history_field] = forwarded.entries(history, writers.entries)
    return body


def _split_system(messages: Messages, forwarded: Forwarded) -> tuple[Messages, Messages]:
    """The leading system messages, but for those that the client itself had in its history."""
    count = 0
    for message in messages:
        is_own_field = messages[: count + 1] == forwarded.system
        if message.role != "system" or (not is_own_field and message in forwarded.history[:1]):
            break
        count += 1
    return messages[:count], messages[count:]


def _change_parameters(
    body: dict[str, Any],
    request: Request,
    forwarded: Forwarded,
    written: Callable[..., dict[str, Any]],
) -> None:
    """What a change amounts to is the difference between the two requests, as we write them."""
    now = {name: value for name, value in request.params.given().items() if name not in _EXTRAS}
    then = forwarded.params
    if now == then and not request.output:
        return
    for field, name in forwarded.spelling.items():
        if now.get(name) != then.get(name):
            body.pop(field, None)
    tools = (Tool("any"),) if request.tools else ()
    before = written(params=_NO_PARAMS.model_copy(update=then), output=None, tools=tools)
    after = written(tools=tools)
    for field in before.keys() - after.keys():
        body.pop(field, None)
    for field, value in after.items():
        if value != before.get(field):
            is_one_choice = isinstance(value, dict) and "type" in value
            body[field] = value if is_one_choice else deep_merge(body.get(field), value)


class Taping(Decoder):
    """Reads with the protocol's decoder, and notes which payload gave which events."""

    __slots__ = ("_decoder", "_needs_end", "_tape")

    def __init__(self, decoder: Decoder, call: Call, forwarded: Forwarded) -> None:
        super().__init__()
        self._decoder, self.events = decoder, decoder.events
        self._tape = forwarded.tape(call.request)
        self._tape.frames.clear()  # A request that was refused may be sent again.
        # Among several answers, the end of one says nothing of the others.
        self._needs_end = call.request.params.extra_body.get("n") not in (None, 1)

    def feed(self, payload: bytes) -> bool:
        decoder, before = self._decoder, len(self.events)
        progressed = decoder.feed(payload)
        self.ended = decoder.ended
        self.keep(len(payload) // 8)  # An event is many times the size of the text in it.
        self._tape.frames.append((payload, self.events[before:], decoder.is_ending))
        return progressed

    def feed_body(self, body: bytes) -> None:
        self._decoder.feed_body(body)
        self.ended, self._tape.body = self._decoder.ended, body

    def finish(self) -> Finish | None:
        if self._needs_end and not (self.ended or self._tape.body):
            return None
        finish = self._decoder.finish()
        return finish and msgspec.structs.replace(finish, may_be_empty=True)
