"""One attempt on a Messages route, with the requests that a refusal or a pause adds to it."""

import dataclasses
import re
from collections.abc import AsyncGenerator

from llmbay import Call, Event, Finish, LLMError, Params
from llmbay_llm_http import Forwarded, Post, Taping, ask, vertex_path, without_state

from ._history import has_lost_binding
from ._pauses import MOST_PAUSES, resumed, with_usage_of
from ._presets import preset_of
from ._request import encode_forwarded, encode_request
from ._settings import path_to
from ._stream import MessagesDecoder

# Anthropic asks for a stream where an answer could take ten minutes, at 128,000 tokens an hour.
_MOST_IN_ONE_BODY = 128_000 // 6
_PROMPT_AND_CAP = re.compile(
    r"\b(?P<prompt>\d{1,9}) \+ (?P<cap>\d{1,9})(?: > (?P<window>\d{1,9}))?"
)
_LEAST_ROOM = 1024  # With fewer tokens left for the answer, the history has to be shortened.


def stream_messages(call: Call) -> AsyncGenerator[Event]:
    if forwarded := Forwarded.onto_own_protocol(call.request):
        return ask(call, lambda streams: _forwarded_post(call, forwarded, streams))
    unbound = has_lost_binding(call.request)
    if unbound and not _can_unbind(call):
        return _attempt(without_state(call) or call, unbound=False)
    return _attempt(call, unbound)


def _attempt(call: Call, unbound: bool, pauses: int = 0) -> AsyncGenerator[Event]:
    def instead(refusal: LLMError) -> AsyncGenerator[Event] | None:
        # The newest models refuse thinking once the history before it has been edited. The
        # protocol's way on is to ask again, and from then on, letting the server drop it.
        edited = "bound to a different conversation" in str(refusal)
        if edited and not unbound and _can_unbind(call):
            model = call.request.model
            message = f"The history was edited, so {model} goes on without its earlier reasoning."
            call.host.record("reasoning_dropped", message, model=model)
            return _attempt(call, True, pauses)
        if (edited and not unbound) or "Invalid `signature`" in str(refusal):
            amended = without_state(call)
        else:
            amended = _with_room_for_the_prompt(call, str(refusal))
        return _attempt(amended, unbound, pauses) if amended else None

    def write(streams: bool) -> Post:
        body, headers = encode_request(call, unbound, streams)
        decoder = MessagesDecoder(unbound, call.request.messages[-1].role == "tool")

        def then(finish: Finish) -> AsyncGenerator[Event] | None:
            if finish.raw_reason != "pause_turn" or pauses == MOST_PAUSES or decoder.has_calls:
                return None
            rest = _attempt(resumed(call, decoder.blocks, finish), unbound, pauses + 1)
            return with_usage_of(finish, rest)

        return Post(_messages_path(call, streams), body, decoder, headers, instead, then)

    return ask(
        call, write, prefers_stream=(call.request.params.max_tokens or 0) > _MOST_IN_ONE_BODY
    )


def _forwarded_post(call: Call, forwarded: Forwarded, streams: bool) -> Post:
    """Pauses and refusals are left to the client, who speaks the protocol."""
    body, headers = encode_forwarded(call, forwarded, streams)
    decoder = Taping(MessagesDecoder(unbound=False, follows_result=False), call, forwarded)
    return Post(_messages_path(call, streams), body, decoder, headers)


def _messages_path(call: Call, streams: bool) -> str:
    if preset_of(call) != "vertex":
        return path_to(call, "/messages")
    method = "streamRawPredict" if streams else "rawPredict"
    return vertex_path(call.route, "anthropic", call.request.model_id, method)


def _can_unbind(call: Call) -> bool:
    """The field that lets the server drop thinking is refused while thinking is off."""
    params: Params = call.request.params
    return params.reasoning_effort != "none"


def _with_room_for_the_prompt(call: Call, refusal: str) -> Call | None:
    """The call with a lower max_tokens, if the model's limit did not fit beside the prompt."""
    params, facts, named = call.request.params, call.facts, _PROMPT_AND_CAP.search(refusal)
    if not named or not int(named["cap"]) == params.max_tokens == facts.max_output:
        return None
    room = int(named["window"] or facts.context_window or 0) - int(named["prompt"])
    if not _LEAST_ROOM < room < int(named["cap"]):
        return None
    lowered = params.model_copy(update={"max_tokens": room})
    return dataclasses.replace(call, request=call.request.replace(params=lowered))
