import asyncio
import contextlib
import json

import httpx
import pytest

from llmbay import (
    Done,
    Finish,
    LLMError,
    ReasoningDelta,
    Route,
    RouteSettings,
    Section,
    TextDelta,
    ToolCallDelta,
    Usage,
)
from llmbay_llm_anthropic import Anthropic
from llmbay_llm_deepseek import DeepSeek
from llmbay_llm_gemini import Gemini
from llmbay_llm_openai import OpenAI
from llmbay_testing import Conformance, Nonconformance, ScriptedModel


def on_route(section, **fields):
    return lambda url: {section: {"routes": {"r": {"base_url": url, "api_key_env": "K", **fields}}}}


OURS = {
    "chat": Conformance(OpenAI, "r/m", settings_for=on_route("openai", api="chat")),
    "responses": Conformance(OpenAI, "r/m", settings_for=on_route("openai", api="responses")),
    "deepseek": Conformance(DeepSeek, "r/m", settings_for=on_route("deepseek")),
    "anthropic": Conformance(Anthropic, "r/m", settings_for=on_route("anthropic", max_tokens=99)),
    "gemini": Conformance(Gemini, "r/m", settings_for=on_route("gemini")),
    "scripted": Conformance(ScriptedModel, "scripted/m"),
}


@pytest.mark.parametrize(
    ("backend", "check"), [(name, check) for name, suite in OURS.items() for check in suite.checks]
)
def test_our_backends_conform(backend, check):
    OURS[backend].run(check)


class Lines:
    """A backend for a protocol of its own, one JSON array a line, with one flaw or none."""

    def __init__(self, flaw=None):
        self.flaw, self.first, self.turn = flaw, {}, asyncio.Lock()
        self.kept = []

    def llmbay_settings(self):
        return Section("lines", RouteSettings)

    def llmbay_routes(self, settings):
        if self.flaw == "keeps its settings":
            self.settings = settings
        return [Route("lines", settings)]

    async def llmbay_stream(self, call):
        flaw = self.flaw
        if flaw == "leaves a task running":
            self.kept.append(asyncio.create_task(asyncio.sleep(60)))
        if flaw in ("yields a string", "yields Done"):
            yield "Li" if flaw == "yields a string" else Done(None)
        events = self.exchange(call)
        async with contextlib.AsyncExitStack() as stack:
            if flaw == "never closes":
                self.kept.append(events)
            else:
                stack.push_async_callback(events.aclose)
            if flaw == "serves one call at a time":
                await stack.enter_async_context(self.turn)
            try:
                if flaw == "buffers":
                    for event in [event async for event in events]:
                        yield event
                async for event in events:
                    if flaw == "invents an ending" and isinstance(event, Finish):
                        break
                    yield event
            except asyncio.CancelledError:
                if flaw != "swallows cancellation":
                    raise
        if flaw in ("invents an ending", "ends twice"):
            yield Finish()

    async def exchange(self, call):
        url, key = call.route.base_url, call.key.reveal()
        if self.flaw == "remembers the endpoint":
            url = self.first.setdefault("url", url)
        if self.flaw == "remembers the key":
            key = self.first.setdefault("key", key)
        try:
            async with httpx.AsyncClient(verify=False) as client:  # spares loading certificates
                if self.flaw == "retries":
                    await client.post(url)
                async with client.stream("POST", url, headers={"x-key": key}) as response:
                    if response.is_error:
                        raise self.failure(response)
                    async for line in response.aiter_lines():
                        yield self.event(*json.loads(line))
        except httpx.TransportError as error:
            if self.flaw == "leaks its library's errors":
                raise
            raise LLMError(str(error), "connection") from error

    def failure(self, response):
        codes = {400: "invalid_request", 401: "auth", 429: "rate_limit"}
        code = "server" if self.flaw == "misclasses" else codes.get(response.status_code, "server")
        hint = None if self.flaw == "drops the hint" else float(response.headers["retry-after"])
        return LLMError("Refused.", code, retry_after=hint)

    def event(self, kind, *values):
        flaw = self.flaw
        if kind == "text":
            return TextDelta(values[0].strip() if flaw == "strips text" else values[0])
        if kind == "thought":
            return (TextDelta if flaw == "mixes reasoning in" else ReasoningDelta)(values[0])
        if kind == "call":
            return ToolCallDelta(0 if flaw == "merges calls" else values[0], *values[1:])
        reason, counts = values
        usage = Usage(*counts) if counts else Usage(0, 0) if flaw == "invents usage" else None
        return Finish("stop" if flaw == "hides the limit" else reason, usage)


def as_lines(answer):
    rows = [*(["thought", text] for text in answer.reasoning), *(["text", t] for t in answer.texts)]
    for index, call in enumerate(answer.numbered_calls(0)):
        rows += [["call", index, fragment, call.id, call.name] for fragment in call.fragments()]
    usage = answer.usage
    counts = usage and [usage.input_tokens, usage.output_tokens, usage.cached_tokens]
    return [json.dumps(row).encode() + b"\n" for row in [*rows, ["end", answer.finish, counts]]]


def suite_for(flaw=None, **how):
    return Conformance(
        lambda: Lines(flaw),
        "lines/m",
        settings_for=lambda url: {"lines": {"base_url": url, "api_key_env": "K"}},
        encode=as_lines,
        **how,
    )


CAUGHT_BY = {
    "ends twice": ("one_ending", "went on after its Finish"),
    "yields a string": ("one_ending", "yielded .'Li'"),
    "yields Done": ("one_ending", "yielded .Done"),
    "leaves a task running": ("leaving_stops_the_work", "Tasks ran on"),
    "keeps its settings": ("keeps_no_configuration", "self.settings"),
    "strips text": ("text_in_order", "arrived as"),
    "buffers": ("text_as_it_arrives", "held back"),
    "swallows cancellation": ("cancelling_closes", "Cancellation must pass"),
    "never closes": ("leaving_closes", "still open"),
    "serves one call at a time": ("calls_stay_apart", "did not end the call"),
    "invents an ending": ("cut_stream", "gave the reply 'Li'"),
    "hides the limit": ("token_limit", "ended with 'stop'"),
    "misclasses": ("errors_classed", "the code was server"),
    "drops the hint": ("errors_classed", "Retry-After"),
    "retries": ("errors_classed", "for middleware"),
    "invents usage": ("usage", "gave no usage"),
    "mixes reasoning in": ("reasoning", "arrived as"),
    "merges calls": ("tool_calls", "arrived as"),
    "leaks its library's errors": ("broken_connection", "RemoteProtocolError"),
    "remembers the endpoint": ("follows_a_move", "old base_url"),
    "remembers the key": ("follows_a_move", "old key"),
}


def test_a_backend_with_its_own_protocol_can_pass():
    suite_for().run()


@pytest.mark.parametrize("flaw", CAUGHT_BY)
def test_each_flaw_is_caught_by_its_check(flaw):
    check, complaint = CAUGHT_BY[flaw]
    # Only these flaws show by waiting in vain.
    waits = flaw in (
        "leaves a task running",
        "buffers",
        "never closes",
        "serves one call at a time",
    )
    with pytest.raises(Nonconformance, match=f"^{check}: .*({complaint})"):
        suite_for(flaw, timeout=0.3 if waits else 10).run(check)


def test_every_check_is_shown_to_fail():
    assert {check for check, _ in CAUGHT_BY.values()} == set(OURS["chat"].checks)


def test_a_check_that_cannot_apply_is_refused_rather_than_passed():
    with pytest.raises(ValueError, match="'follows_a_move' is not among"):
        OURS["scripted"].run("follows_a_move")
