"""The section's routes, and one attempt on them."""

import dataclasses
import re
from collections.abc import AsyncGenerator

from llmbay import (
    Call,
    Endpoint,
    Event,
    Finish,
    Forwarded,
    LLMError,
    ModelFacts,
    Params,
    Route,
    Section,
    hookimpl,
)
from llmbay_llm_http import (
    Post,
    Taping,
    ask,
    list_models,
    own_route,
    split_endpoint,
    vertex_path,
    with_urls,
    without_state,
)

from ._history import has_lost_binding
from ._models import EVERY_MODEL, MODELS, SUGGESTED, Thinking
from ._pauses import MOST_PAUSES, resumed, with_usage_of
from ._presets import preset_of, with_preset
from ._request import VERSION, encode_forwarded, encode_request
from ._settings import AnthropicRoute, AnthropicSettings
from ._stream import PROTOCOL, MessagesDecoder

# Anthropic asks for a stream where an answer could take ten minutes, at 128,000 tokens an hour.
_MOST_IN_ONE_BODY = 128_000 // 6
_PROMPT_AND_CAP = re.compile(
    r"\b(?P<prompt>\d{1,9}) \+ (?P<cap>\d{1,9})(?: > (?P<window>\d{1,9}))?"
)
_LEAST_ROOM = 1024  # With fewer tokens left for the answer, the history has to be shortened.


class Anthropic:
    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section(
            "anthropic", AnthropicSettings, model_keys={"thinking": Thinking}, gives_way=True
        )

    @hookimpl
    def llmbay_routes(self, settings: AnthropicSettings) -> list[Route]:
        own = Route(
            "anthropic", settings, MODELS, EVERY_MODEL, suggested_model=SUGGESTED, protocol=PROTOCOL
        )
        further = [_route(name, given) for name, given in settings.routes.items()]
        if settings.preset:
            return with_urls(_route("anthropic", settings), further)
        return with_urls(own_route(own, "ANTHROPIC", "https://api.anthropic.com"), further)

    @hookimpl
    def llmbay_stream(self, call: Call) -> AsyncGenerator[Event]:
        if forwarded := Forwarded.onto_own_protocol(call.request):
            return ask(call, lambda streams: _forwarded_post(call, forwarded, streams))
        unbound = has_lost_binding(call.request)
        if unbound and not _can_unbind(call):
            return _attempt(without_state(call) or call, unbound=False)
        return _attempt(call, unbound)

    @hookimpl
    async def llmbay_models(self, endpoint: Endpoint) -> dict[str, ModelFacts]:
        if preset_of(endpoint):
            return {}  # No cloud has this protocol's list of models.
        headers = {"anthropic-version": VERSION}
        return await list_models(endpoint, _path(endpoint, "/models"), "after_id", headers)


def _route(name: str, given: AnthropicRoute) -> Route:
    route = Route(name, given, MODELS, EVERY_MODEL, protocol=PROTOCOL)
    return with_preset(route, given.preset) if given.preset else route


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
        return _path(call, "/messages")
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


def _path(endpoint: Endpoint, name: str) -> str:
    """People copy the base URL both with and without its `/v1`."""
    base, _ = split_endpoint(str(endpoint.route.base_url))
    return name if base.endswith("/v1") else f"/v1{name}"
