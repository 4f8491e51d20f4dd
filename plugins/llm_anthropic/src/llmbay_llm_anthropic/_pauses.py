"""Carry on a turn that the server paused while its own tools were at work.

The requests make one attempt, so the caller gets one reply with all of their blocks and usage.
"""

import dataclasses
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from msgspec.structs import replace

from llmbay import Block, Call, Event, Finish, Message, PromptCounted, Usage

MOST_PAUSES = 5


def resumed(call: Call, said: Sequence[Block], pause: Finish) -> Call:
    """The call with the unfinished turn at its end, which is how the server is told to go on."""
    request, params = call.request, call.request.params
    if container := pause.details.get("container"):  # where its code was running
        extra_body = {"container": container["id"]} | params.extra_body
        params = params.model_copy(update={"extra_body": extra_body})
    messages = (*request.messages, Message("assistant", tuple(said), request.model))
    return dataclasses.replace(call, request=request.replace(messages=messages, params=params))


async def with_usage_of(pause: Finish, rest: AsyncGenerator[Event]) -> AsyncGenerator[Event]:
    """The rest of the turn. Its usage is unknown if that of either part is."""
    async with aclosing(rest):
        if used := pause.usage:  # Its input has been counted. Its output is billed come what may.
            yield PromptCounted(Usage(0, used.output_tokens, service_tier=used.service_tier))
        async for event in rest:
            if type(event) is Finish:
                usage = pause.usage and event.usage and pause.usage + event.usage
                event = replace(event, usage=usage)
            yield event
