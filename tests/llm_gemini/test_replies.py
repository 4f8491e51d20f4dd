"""What is made of Gemini's responses, whole and streamed."""

import pytest

import wire as w
from llmbay import LLMError, Message, Tool, Usage
from llmbay_testing import Answer

COUNTS = {"promptTokenCount": 10, "candidatesTokenCount": 3}


def event(*parts, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": [*parts]}, **fields}]}


def ending(*parts, reason="STOP", counts=COUNTS, **fields):
    return event(*parts, finishReason=reason, **fields) | {"usageMetadata": counts}


@pytest.fixture(params=["events", "array"])
def read(request, kernel, server):
    def read(*events, **options):
        server.plays(w.sse(*events) if request.param == "events" else w.http(200, events))
        return kernel.complete("Hi", **options)

    return read


def test_a_stream_and_a_body_give_the_same_message(kernel, server):
    server.plays(Answer(["Li", "ma"], ["Peru, ", "so..."]))
    whole = kernel.complete("Hi")
    server.requests.clear()  # The scripted signature has the request's number.
    with kernel.stream("Hi") as stream:
        assert list(stream.text()) == ["Li", "ma"]
    assert stream.reply.message == whole.message
    assert [block.text for block in whole.message.blocks] == ["Peru, so...", "Lima"]


def test_server_side_work_and_signatures_go_back_in_their_places(read, sent):
    code = {"executableCode": {"code": "1+1"}, "thoughtSignature": "one"}
    plot = {"inlineData": {"mimeType": "image/png", "data": "AA=="}}
    reply = read(
        event({"text": "Let me", "thoughtSignature": "zero"}),
        event({"text": " see."}, code, {"text": ""}, plot),
        event({"text": "Two."}),
        ending({"text": "", "thoughtSignature": "two"}),
    )
    history = [Message.user("Hi"), reply.message, Message.user("Why?")]
    assert sent(history)["contents"][1]["parts"] == [
        {"text": "Let me see.", "thoughtSignature": "zero"},
        code,
        plot,
        {"text": "Two.", "thoughtSignature": "two"},
    ]
    other = sent(history, model="gemini/other")["contents"][1]["parts"]
    assert other == [{"text": "Let me see."}, {"text": "Two."}]


def test_grounding_becomes_citations(read):
    web, unused = {"web": {"uri": "https://a.example", "title": "A"}}, {"web": {"title": "Unused"}}
    segment = {"endIndex": 4, "text": "Lima"}
    grounding = {
        "groundingChunks": [{"retrievedContext": {"text": "Lima is the capital."}}],
        "groundingSupports": [{"segment": segment, "groundingChunkIndices": [0, 2, 9]}, "odd"],
        "webSearchQueries": ["capital"],
    }
    recited = {"citationSources": [{"uri": "https://b.example"}]}
    reply = read(
        event({"text": "Lima"}, groundingMetadata={"groundingChunks": [web, unused]}),
        ending(groundingMetadata=grounding, citationMetadata=recited),
    )
    assert [(c.url, c.title, c.cited_text) for c in reply.citations] == [
        ("https://a.example", "A", None),
        (None, None, "Lima is the capital."),
        ("https://b.example", None, None),
    ]
    assert reply.citations[0].details["segment"] == segment
    assert reply.details["groundingMetadata"]["webSearchQueries"] == ["capital"]


def test_a_certain_token_has_a_logprob_of_zero(read):
    sure, other = {"token": "Li"}, {"token": "Qui", "logProbability": -9.5}
    result = {"chosenCandidates": [sure], "topCandidates": [{"candidates": [sure, other]}]}
    [token] = read(ending({"text": "Li"}, logprobsResult=result), logprobs=2).logprobs
    assert (token.token, token.logprob, [top.logprob for top in token.top]) == ("Li", 0, [0, -9.5])


def test_usage_is_the_latest_count_with_thoughts_and_tools(read):
    counts = COUNTS | {"thoughtsTokenCount": 5, "toolUsePromptTokenCount": 20}
    counts |= {"cachedContentTokenCount": 4, "trafficType": "ON_DEMAND_FLEX"}
    reply = read(ending({"text": "Lima"}), {"usageMetadata": counts})
    assert reply.usage == Usage(30, 8, 4, reasoning_tokens=5, service_tier="flex")


@pytest.mark.parametrize(
    ("raw", "reason"), [("CONTINUATION", "length"), ("RECITATION", "content_filter")]
)
def test_a_call_in_an_unfinished_answer_is_not_runnable(read, raw, reason):
    reply = read(ending({"functionCall": {"name": "look"}}, reason=raw), tools=[Tool("look")])
    assert (reply.finish_reason, reply.tool_calls[0].error.kind) == (reason, "incomplete")


def test_a_blocked_prompt_is_a_filtered_reply(read):
    reply = read({"promptFeedback": {"blockReason": "OTHER"}})
    assert (reply.finish_reason, reply.raw_finish_reason) == ("content_filter", "OTHER")


@pytest.mark.parametrize(
    ("last", "code"),
    [
        (ending(reason="MALFORMED_FUNCTION_CALL"), "invalid_output"),
        (ending(reason="OTHER"), "bad_response"),
        (ending({"text": 5}), "bad_response"),
        (ending({"inlineData": {"mimeType": "image/png", "data": "AA=="}}), "unsupported"),
        (ending({"functionCall": {"name": "look", "willContinue": True}}), "unsupported"),
        (
            {"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Slow."}},
            "rate_limit",
        ),
    ],
)
def test_an_answer_that_is_not_whole_is_an_error(kernel, server, last, code):
    server.plays(w.sse(event({"text": "Li"}), last))
    with pytest.raises(LLMError) as caught:
        kernel.complete("Hi")
    assert caught.value.code == code


def test_a_reason_that_more_text_follows_does_not_make_the_answer_whole(kernel, server):
    server.plays(w.sse(ending({"text": "Li"}), event({"text": "m"})))
    with pytest.raises(LLMError) as caught:
        kernel.complete("Hi")
    assert caught.value.code == "truncated"


def test_a_malformed_call_is_billed_and_worth_another_try(read):
    last = ending(reason="MALFORMED_FUNCTION_CALL", counts=COUNTS | {"thoughtsTokenCount": 500})
    with pytest.raises(LLMError) as caught:
        read({"usageMetadata": COUNTS}, last)
    [spent] = caught.value.spent
    assert (spent.usage.input_tokens, spent.usage.output_tokens) == (10, 503)
    assert caught.value.retryable


def test_vertex_has_its_own_words_for_a_prompt_that_is_too_long(kernel, server):
    said = "Unable to submit request because the input token count is 9 but model only supports 8."
    server.fails(400, said)
    with pytest.raises(LLMError) as caught:
        kernel.complete("Hi")
    assert caught.value.code == "context_overflow"
