"""Whether an answer is fetched whole or streamed, and what changes that."""

import json

import pytest

import wire as w
from llmbay import Delta, LLMError, ReasoningDelta, TextDelta, Tool, ToolCallDelta, hookimpl
from llmbay_llm_http import _forms, _workarounds
from llmbay_testing import Answer, Failure, Raw

FINE = Answer(["Fi", "ne."])


class Records(list):
    @hookimpl
    def llmbay_record(self, record):
        if record.kind == "workaround":
            self.append(record.message)


def forms(server):
    return ["stream" if request.body["stream"] else "whole" for request in server.requests]


def streamed(kernel, model="chat/m", **options):
    with kernel.stream("Hi", model=model, **options) as stream:
        return [event for event in stream if isinstance(event, Delta)]


def test_complete_asks_for_one_body_and_gets_what_a_stream_gives(kernel, server, protocol):
    server.answers("Fi", "ne.", reasoning="Hm.", calls=[("note", {"n": 1}, "a")])
    options = {"model": f"{protocol}/m", "tools": [Tool("note")]}
    whole = kernel.complete("Hi", **options)
    with kernel.stream("Hi", **options) as stream:
        assert list(stream.text()) == ["Fi", "ne."]
    assert forms(server) == ["whole", "stream"]
    assert "stream_options" not in server.requests[0].body
    for reply in (whole, stream.reply):
        read = reply.reasoning, reply.text, reply.tool_calls[0].arguments, reply.usage.output_tokens
        assert read == ("Hm.", "Fine.", {"n": 1}, 7)
    assert server.connections == 1


def test_under_never_a_stream_yields_one_delta_a_block(connect, server, protocol):
    server.answers("Fi", "ne.", reasoning=["H", "m."], calls=[("note", {"n": 1}, "a")])
    thought, text, call = streamed(connect(stream="never"), f"{protocol}/m", tools=[Tool("note")])
    assert (thought, text) == (ReasoningDelta("Hm."), TextDelta("Fine."))
    assert (type(call), call.id, call.name, call.fragment) == (
        ToolCallDelta,
        "a",
        "note",
        '{"n": 1}',
    )


def test_a_models_setting_outranks_its_routes(connect, server):
    kernel = connect(stream="always", models={"m": {"stream": "never"}})
    streamed(kernel)
    kernel.complete("Hi", model="chat/other")
    assert forms(server) == ["whole", "stream"]


def test_a_long_answer_on_messages_is_streamed(kernel, server):
    for max_tokens in (21_333, 21_334):
        kernel.complete("Hi", model="anthropic/m", max_tokens=max_tokens)
    assert forms(server) == ["whole", "stream"]


def test_extra_body_that_was_written_for_a_stream_still_works(sent):
    assert sent("chat/m", extra_body={"stream": True})["stream"] is True
    assert "stream_options" not in sent("chat/m", extra_body={"stream_options": {"a": 1}})


def test_long_decimals_in_one_body_keep_their_digits(kernel, server):
    use = {"type": "tool_use", "id": "a", "name": "note", "input": {"n": 0.5}}
    body = json.dumps({"type": "message", "content": [use], "stop_reason": "tool_use"})
    server.sends(body.replace("0.5", "0.12345678901234567890123").encode())
    reply = kernel.complete("Hi", model="anthropic/m", tools=[Tool("note")])
    assert reply.tool_calls[0].raw == '{"n": 0.12345678901234567890123}'


def test_one_body_with_no_reason_is_whole_only_with_its_usage(kernel, server):
    message = {"content": "Fine.", "audio": {"data": "", "expires_at": 0}}
    choices = [{"message": message, "finish_reason": ""}]
    server.plays(w.http(200, w.chunk(choices, usage=w.tokens())))
    assert kernel.complete("Hi", model="chat/m").text == "Fine."
    server.plays(w.http(200, w.chunk(choices)))
    with pytest.raises(LLMError):
        kernel.complete("Hi", model="chat/m")


@pytest.mark.parametrize("refused", ["whole", "stream"])
def test_a_refused_form_gives_way_to_the_other_for_an_hour(connect, server, refused, monkeypatch):
    refusal = Failure(400, "'stream' does not support this value with this model.")
    server.responds(lambda _: refusal if forms(server)[-1] == refused else FINE)
    kernel, other = connect([records := Records()]), {"whole": "stream", "stream": "whole"}[refused]

    def call(model):
        return (
            streamed(kernel, model) if refused == "stream" else kernel.complete("Hi", model=model)
        )

    call("chat/m")
    call("chat/m")
    assert (forms(server), len(records)) == ([refused, other, other], 1)
    monkeypatch.setattr(_workarounds, "KEPT_FOR", 0)
    call("chat/another")
    call("chat/another")
    assert forms(server)[3:] == [refused, other] * 2


def test_a_refusal_of_both_forms_teaches_nothing(kernel, server):
    server.fails(400, "No stream of that name exists.")
    for _ in range(2):
        with pytest.raises(LLMError, match="No stream") as caught:
            kernel.complete("Hi", model="chat/m")
    assert forms(server) == ["whole", "stream"] * 2
    assert len(caught.value.failed_attempts) == 1


def test_a_form_that_was_set_is_never_changed(connect, server):
    server.fails(400, "Streaming is not supported.")
    with pytest.raises(LLMError):
        streamed(connect(stream="always"))
    assert forms(server) == ["stream"]


def test_refused_stream_options_are_left_out(connect, server):
    refusal = Failure(422, "Extra inputs are not permitted: stream_options")
    server.responds(lambda request: refusal if "stream_options" in request.body else FINE)
    kernel = connect([records := Records()])
    assert streamed(kernel) == streamed(kernel) == [TextDelta("Fi"), TextDelta("ne.")]
    assert len(server.requests) == 3
    assert "dialect" in records[0]


def test_the_wait_for_one_body_is_bounded_by_no_progress_and_not_by_idle(connect, server):
    body = w.chunk([{"message": {"content": "Fine."}, "finish_reason": "stop"}])
    late, never = (Raw([pause, json.dumps(body).encode()], headers={}) for pause in (0.2, 30))
    server.plays(late).plays(never).plays(FINE)
    assert connect(timeouts={"idle": 0.05}).complete("Hi", model="chat/m").text == "Fine."
    kernel = connect(timeouts={"no_progress": 0.1})
    with pytest.raises(LLMError, match=r"timeouts\.no_progress"):
        kernel.complete("Hi", model="chat/m")
    kernel.complete("Hi", model="chat/m")
    assert forms(server) == ["whole", "whole", "stream"]


def test_a_body_that_stalls_once_begun_is_idle(connect, server):
    server.sends(b'{"choices": [', 30, headers={})
    with pytest.raises(LLMError, match=r"timeouts\.idle"):
        connect(timeouts={"idle": 0.1}).complete("Hi", model="chat/m")


@pytest.mark.parametrize("failure", [Failure(504), Raw([b"\n"], headers={}, drop=True)])
def test_only_a_cut_after_a_long_wait_changes_the_form(kernel, server, failure, monkeypatch):
    server.plays(failure)
    for long_wait in (30, 0, 0):
        monkeypatch.setattr(_forms, "LONG_WAIT", long_wait)
        with pytest.raises(LLMError):
            kernel.complete("Hi", model="chat/m")
    assert forms(server) == ["whole", "whole", "stream"]


SAID = {"role": "assistant", "content": "Fine."}
CALL = {"id": "a", "function": {"name": "note", "arguments": "{}"}}
RESPONSE = w.response_events(*w.message_item(0, ["Fine."]))[-1]["response"]
TEXT_BLOCK = {"type": "text", "text": "Fine."}


@pytest.mark.parametrize(
    ("protocol", "body", "calls"),
    [
        (
            "chat",
            w.chunk([{"message": SAID, "delta": {"content": ""}, "finish_reason": "stop"}]),
            0,
        ),
        (
            "chat",
            w.chunk(
                [{"message": m, "finish_reason": "stop"} for m in (SAID, {"tool_calls": [CALL]})]
            ),
            1,
        ),
        ("responses", RESPONSE | {"status": None}, 0),
        ("anthropic", {"content": [TEXT_BLOCK], "stop_reason": "end_turn"}, 0),
    ],
    ids=["blank_delta", "split_over_choices", "no_status", "no_type"],
)
def test_an_oddly_written_body_arrives_whole(ask, server, protocol, body, calls):
    server.plays(w.http(200, body))
    reply = ask("Hi", model=f"{protocol}/m", tools=[Tool("note")])
    assert (reply.text, len(reply.tool_calls), reply.whole) == ("Fine.", calls, True)


def test_a_refusal_inside_a_200_body_changes_the_form_too(kernel, server):
    server.plays(w.http(200, w.openai_error("Stream must be set to true."))).plays(FINE)
    assert kernel.complete("Hi", model="chat/m").text == "Fine."
    assert forms(server) == ["whole", "stream"]


@pytest.mark.parametrize("body", [[w.openai_error("Busy.", "overloaded")], {"status": "ok"}, [], 3])
def test_a_body_that_holds_no_answer_is_an_error(ask, server, protocol, body):
    server.plays(w.http(200, body))
    with pytest.raises(LLMError) as caught:
        ask("Hi", model=f"{protocol}/m")
    assert caught.value.code in ("server", "bad_response")
