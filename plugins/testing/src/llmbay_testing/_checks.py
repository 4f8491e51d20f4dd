"""The rules for a backend, each as a check. The lists at the end say who can be held to which."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

from llmbay import (
    Call,
    Delta,
    Done,
    ErrorCode,
    Event,
    Route,
    RouteSettings,
    Secret,
    TextDelta,
    Tool,
    Usage,
)

from ._script import Answer, Raw
from ._server import ScriptedServer
from ._trial import Trial, require

Check = Callable[[Trial], Awaitable[None]]
_FAULTS: dict[int, ErrorCode] = {
    400: "invalid_request",
    401: "auth",
    429: "rate_limit",
    500: "server",
    503: "server",
}


async def one_ending(trial: Trial) -> None:
    # The kernel itself raises if Finish is missing, or if anything follows it.
    await trial.complete()
    *before, _ = trial.operator.events
    strays = [event for event in before if isinstance(event, Done) or not isinstance(event, Event)]
    require(not strays, f"A backend yields deltas and then one Finish, but it yielded {strays!r}")
    require(any(isinstance(event, Delta) for event in before), "The answer had no delta")


async def leaving_stops_the_work(trial: Trial) -> None:
    before = asyncio.all_tasks()
    async with trial.stream() as stream:
        await anext(stream)
    if started := asyncio.all_tasks() - before:
        _, running = await asyncio.wait(started, timeout=trial.backend.timeout)
        require(not running, f"Tasks ran on after the caller had left the stream: {running}")
    await trial.complete()


async def keeps_no_configuration(trial: Trial) -> None:
    await trial.complete()
    for name, value in getattr(trial.plugin, "__dict__", {}).items():
        require(
            not isinstance(value, (Call, Route, RouteSettings, Secret))
            and not (isinstance(value, str) and trial.operator.key in value),
            f"The backend keeps configuration in self.{name}; take it from `call` each time",
        )


async def text_in_order(trial: Trial) -> None:
    texts = ["Línea ", "一\u2028", " 🦙\n", "\n", "end "]
    trial.play(Answer(texts))
    reply = await trial.complete()
    require(reply.text == "".join(texts), f"{texts!r} arrived as {reply.text!r}")
    require(reply.finish_reason == "stop", f"A whole answer ended with {reply.finish_reason!r}")


async def text_as_it_arrives(trial: Trial) -> None:
    trial.hold("Li", "ma")
    async with trial.stream() as stream:
        first = await anext(stream.text())
    require(first == "Li" and not trial.held_in_vain, "A delta was held back until the next came")


async def cancelling_closes(trial: Trial) -> None:
    trial.hold("Li", "ma")
    arrived = asyncio.Event()

    async def read() -> None:
        async with trial.stream() as stream:
            async for _ in stream:
                arrived.set()

    reader = asyncio.create_task(read())
    reader.add_done_callback(lambda _: arrived.set())
    await arrived.wait()
    reader.cancel()
    (ending,) = await asyncio.gather(reader, return_exceptions=True)
    require(reader.cancelled(), f"Cancellation must pass, but the call ended with {ending!r}")
    require(await trial.far_end_was_left(), "The far end was still open after a cancellation")


async def leaving_closes(trial: Trial) -> None:
    trial.hold("Li", "ma")
    async with trial.stream() as stream:
        await anext(stream)
    require(await trial.far_end_was_left(), "The far end was still open after the caller had left")


async def calls_stay_apart(trial: Trial) -> None:
    release = trial.hold("Li", "ma")
    trial.play(Answer(["Qui", "to"]))
    async with trial.stream() as stream:
        await anext(stream)
        second = await trial.complete()
        release()
        async for _ in stream:
            pass
    texts = stream.reply.text, second.text
    require(texts == ("Lima", "Quito"), f"Lima and Quito, asked at once, arrived as {texts}")


async def cut_stream(trial: Trial) -> None:
    trial.play(Answer(["Li", "ma"], cut_after=1))
    await trial.fails_with("A stream that stops before its end", "truncated")


async def token_limit(trial: Trial) -> None:
    trial.play(Answer(["Li"], finish="length"))
    reason = (await trial.complete()).finish_reason
    require(reason == "length", f"An answer cut by the token limit ended with {reason!r}")


async def errors_classed(trial: Trial) -> None:
    for status, code in _FAULTS.items():
        if isinstance(trial.script, ScriptedServer):
            trial.script.fails(status, headers={"retry-after": "7"})
        else:
            trial.script.fails(code, retry_after=7)
        sent = len(trial.script.requests)
        error = await trial.fails_with(f"Status {status}", code)
        require(len(trial.script.requests) == sent + 1, "Retrying is for middleware to do")
        if code == "rate_limit":
            require(error.retry_after == 7, f"Retry-After: 7 became {error.retry_after!r}")


async def usage(trial: Trial) -> None:
    trial.play(Answer(["Lima"], usage=Usage(31, 5, cached_tokens=20)))
    counted = (await trial.complete()).usage
    require(counted == Usage(31, 5, 20), f"31 in (20 of them cached) and 5 out became {counted}")
    trial.play(Answer(["Lima"], usage=None))
    counted = (await trial.complete()).usage
    require(counted is None, f"The server gave no usage, but the reply has {counted}")


async def reasoning(trial: Trial) -> None:
    trial.play(Answer(["Lima"], reasoning=["Peru, ", "so..."]))
    reply = await trial.complete()
    both = reply.reasoning, reply.text
    require(both == ("Peru, so...", "Lima"), f"Reasoning and text arrived as {both}")
    require(isinstance(trial.operator.events[-2], TextDelta), "Reasoning came after the text")


async def tool_calls(trial: Trial) -> None:
    made = [("weather", {"city": "Lima"}, "call_a"), ("weather", {"city": "Quito"}, "call_b")]
    trial.play(Answer(calls=made))
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    reply = await trial.complete(tools=[Tool("weather", "The weather now.", schema)])
    calls = [(call.name, call.error or call.arguments, call.id) for call in reply.tool_calls]
    require(calls == made, f"The parallel calls {made} arrived as {calls}")


async def broken_connection(trial: Trial) -> None:
    assert isinstance(trial.script, ScriptedServer)
    trial.script.plays(Raw([], drop=True))
    await trial.fails_with("A dropped connection", "connection", "truncated", "empty_response")
    with socket.socket() as deaf:  # bound, so that nobody else has the port, but not listening
        deaf.bind(("127.0.0.1", 0))
        trial.point_at(f"http://127.0.0.1:{deaf.getsockname()[1]}")
        await trial.fails_with("A refused connection", "connection", "timeout")


async def follows_a_move(trial: Trial) -> None:
    old, old_key = trial.script, trial.operator.key
    release = trial.hold("Li", "ma")
    async with trial.stream() as stream:
        await anext(stream)
        new = trial.new_server()
        trial.operator.key = new_key = "second-conformance-key"
        trial.play(Answer(["Quito"]))
        release()
        await trial.complete()
        async for _ in stream:
            pass
    require(len(new.requests) == len(old.requests) == 1, "A call went to the old base_url")
    require(stream.reply.text == "Lima", "The stream in flight did not finish where it began")
    sent = repr(new.requests[0])
    require(old_key not in sent, "The old key was sent to the new endpoint")
    if trial.kernel.host.generation.route(trial.backend.model).api_key_env:
        require(new_key in sent, "The route's key was not sent")


FOR_ANY: list[Check] = [one_ending, leaving_stops_the_work, keeps_no_configuration]
WITH_A_SCRIPT: list[Check] = [
    text_in_order,
    text_as_it_arrives,
    cancelling_closes,
    leaving_closes,
    calls_stay_apart,
    cut_stream,
    token_limit,
    errors_classed,
    usage,
    reasoning,
    tool_calls,
]
WITH_A_SERVER: list[Check] = [broken_connection, follows_a_move]
