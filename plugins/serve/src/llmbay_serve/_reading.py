"""Turn a request's body into the arguments of a kernel call."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import chain, pairwise
from typing import Any

import msgspec

from llmbay import LLMError, Message, Options, Tool
from llmbay_llm_http import Forwarded

from ._access import refuse_misleading_names, refuse_own_endpoint
from ._crossing import cross
from ._entries import read_entry, read_tools
from ._json import ENTRIES, FIELDS, parse
from ._memory import Memory
from ._originals import Original, own_entries
from ._protocols import Protocol, inner
from ._reach import Reach, reach_of
from ._refusal import Refusal
from ._signatures import restored

_NOTHING = Original((Message("user", ()),), ())
"""Stands for a history that the vendor holds whole, since a call needs a message."""
_READ_HERE = ("model", "stream", "tools", "messages", "input", "system", "instructions")


class Asked(msgspec.Struct):
    model: object
    """As the client wrote it."""
    streams: bool
    messages: tuple[Message, ...]
    options: Options
    forwarded: Forwarded
    reach: Reach
    others: dict[str, Any]
    """The fields that are no parameter of llmbay's."""

    @property
    def wants_several(self) -> bool:
        return self.others.get("n") not in (None, 1)

    @property
    def wants_usage(self) -> bool:
        """A Chat stream has it only on request."""
        return bool(inner(self.others, "stream_options", "include_usage"))


class Reader:
    """Reads the requests of one protocol."""

    def __init__(self, protocol: Protocol, memory: Memory) -> None:
        self.protocol, self._memory = protocol, memory
        self._known_fields = {*_READ_HERE, *protocol.parameters}
        self._entry = partial(memory, partial(read_entry, protocol.name))

    def read(self, body: bytes, headers: Mapping[bytes, bytes]) -> Asked:
        protocol, written = self.protocol, parse(body, FIELDS)
        refuse_own_endpoint(written)
        refuse_misleading_names(written, self._known_fields)
        originals, own_history, reach = self._history(written.pop(protocol.history_field, None))
        tools: list[Tool] = []
        tools_reach: Reach = ()
        if bytes(written.get("tools", b"null")) not in (b"null", b"[]"):
            tools, tools_reach = self._memory(read_tools, bytes(written.pop("tools")))
        others = {name: parse(text) for name, text in written.items()}
        model, streams = others.pop("model", None), others.pop("stream", None)
        if type(streams) not in (bool, type(None)):
            raise Refusal(400, "`stream` must be true or false.")
        if others.get("background"):
            raise Refusal(400, "The gateway keeps no answers, so it has no `background` mode.")
        fields: dict[str, Any] = {}
        if own_history is not None:
            fields[protocol.history_field] = own_history
        if "tools" in others:
            fields["tools"] = others.pop("tools")
        system: tuple[Message, ...] = ()
        if protocol.system_field and others.get(protocol.system_field):
            prompt = fields[protocol.system_field] = others.pop(protocol.system_field)
            entry = msgspec.json.encode({"role": "system", "content": prompt})
            original, system_reach = self._entry(entry)
            system, reach = original.messages, reach + system_reach
        params, spelling = _take_parameters(others, fields, protocol)
        sent_on = {
            name.decode(): headers[name].decode("latin-1")
            for name in protocol.headers
            if name in headers
        }
        history = tuple([message for each in originals for message in each.messages])
        forwarded = Forwarded(
            protocol=protocol.name,
            cross=partial(cross, protocol.name, others, sent_on),
            fields=fields,
            params=params,
            spelling=spelling,
            system=system,
            history=history,
            entries=partial(own_entries, originals),
            has_tools=bool(tools),
        )
        options: Any = dict(params)
        if tools:
            options["tools"] = [tool.copy_for(None) for tool in tools]
        if others:
            options["extra_body"], reach = others, reach + reach_of(others)
        if sent_on:
            options["extra_headers"] = sent_on
        messages = system + history
        return Asked(
            model, bool(streams), messages, options, forwarded, reach + tools_reach, others
        )

    def _history(self, written: msgspec.Raw | None) -> tuple[list[Original], Any, Reach]:
        """Also gives the field as it can be sent on, or None if it cannot."""
        is_responses = self.protocol.name == "responses"
        if written is None and is_responses:
            return [_NOTHING], [], ()
        if is_responses and bytes(memoryview(written or b"")[:1]) == b'"':
            asked = parse(written or b"")
            entry = msgspec.Raw(msgspec.json.encode({"role": "user", "content": asked}))
            return [Original((Message.user(asked),), (entry,))], asked, ()
        if not (entries := parse(written or b"[]", ENTRIES)) and not is_responses:
            raise Refusal(400, "`messages` must hold at least one message.")
        texts = list(map(bytes, entries))
        read: list[tuple[Original, Reach]] = []
        try:
            for text in texts:
                read.append(self._entry(text))
        except LLMError as error:
            place = f"{self.protocol.history_field}[{len(read)}]"
            raise Refusal(400, str(error).replace("messages[0]", place, 1)) from None
        originals: list[Original] = []
        reach: list[tuple[str, str]] = []
        own: list[msgspec.Raw] = []
        for position, end in _turns(read, is_responses):
            original, its_reach = read[position]
            if end - position > 1 or original.entries is None:
                original, its_reach = self._memory(self._turn, *texts[position:end])
            originals.append(original)
            reach += its_reach
            own += original.entries or ()
        return originals or [_NOTHING], own if len(own) == len(texts) else None, tuple(reach)

    def _turn(self, *texts: bytes) -> tuple[Original, Reach]:
        """One answer as one message, and in its model's own form if we have signed it."""
        items, reaches = zip(*map(self._entry, texts), strict=True)
        reach = tuple(chain.from_iterable(reaches))
        turn, *others = messages = [item.messages[0] for item in items]
        if others:
            blocks = tuple([block for message in messages for block in message.blocks])
            extra = next(filter(None, (message.extra for message in messages)), None)
            turn = Message("assistant", blocks, native=True, extra=extra)
        if all(item.entries for item in items):
            return Original((turn,), tuple([item.entries[0] for item in items])), reach
        turn, signed_reach = restored(turn)
        return Original((turn,), None), reach + signed_reach


def _turns(read: list[tuple[Original, Reach]], has_items: bool) -> Iterable[tuple[int, int]]:
    """Where each turn starts and ends. Only Responses spreads an answer over several entries."""
    if not has_items:
        return pairwise(range(len(read) + 1))
    in_answer = [original.messages[0].role == "assistant" for original, _ in read]
    starts = [n for n, inside in enumerate(in_answer) if not (n and inside and in_answer[n - 1])]
    return pairwise([*starts, len(read)])


def _take_parameters(
    others: dict[str, Any], fields: dict[str, Any], protocol: Protocol
) -> tuple[dict[str, Any], dict[str, str]]:
    """Move the fields that are parameters from `others` to `fields`, and say what they mean."""
    params = {name: value for name, value in protocol.within(others).items() if value is not None}
    spelling: dict[str, str] = {}
    for field in [*others]:
        if field in protocol.parameters:
            name, read = protocol.parameters[field]
            if others[field] in (None, []):
                del others[field]
            elif (value := read(others[field])) is not None:
                params[name], spelling[field], fields[field] = value, name, others.pop(field)
    return params, spelling
