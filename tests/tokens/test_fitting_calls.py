import pytest

from llmbay import LLMError, Usage
from llmbay_testing import Answer
from llmbay_tokens import Fitting, count, estimate


def overflows_above(window, message):
    def respond(request):
        if estimate(request) > window:
            return LLMError(message, "context_overflow")
        return Answer(["Ok"], usage=None)

    return respond


def test_a_plain_call_is_never_shortened(kernel_with, scripted_model, chat):
    kernel = kernel_with(context_window=1000)
    count(kernel, "Hi")
    kernel.complete(chat(50))
    assert list(scripted_model.requests[0].messages) == chat(50)


@pytest.mark.parametrize(("tokens", "context"), [({"fit": True}, []), ({}, [Fitting()])])
def test_a_call_that_asks_is_fitted_and_says_so(
    kernel_with, scripted_model, records, chat, tokens, context
):
    reply = kernel_with(tokens=tokens, context_window=1000).complete(chat(50), context=context)
    assert estimate(scripted_model.requests[0]) <= 700
    assert list(reply.records) == records.of("fit")
    assert reply.records[0].data["cuts"][0][:2] == ("dropped", 2)


def test_a_default_max_tokens_gives_way_and_a_chosen_one_does_not(
    kernel_with, scripted_model, chat
):
    kernel = kernel_with(context_window=2000, max_output=2000)
    for history, chosen in [(chat(0), None), (chat(50), None), (chat(50), 1200)]:
        kernel.complete(history, max_tokens=chosen, context=[Fitting()])
    short, long, chosen = scripted_model.requests
    assert short.params.max_tokens > 1500
    assert (long.params.max_tokens, chosen.params.max_tokens) == (500, 1200)
    assert estimate(long) > 1000
    assert all(estimate(r) + r.params.max_tokens < 2000 for r in scripted_model.requests)


def test_what_cannot_fit_is_not_sent(kernel_with, scripted_model):
    with pytest.raises(LLMError) as raised:
        kernel_with(context_window=500).complete("word " * 900, context=[Fitting()])
    assert (raised.value.code, scripted_model.requests) == ("context_overflow", [])


@pytest.mark.parametrize(
    ("message", "exchanges"),
    [
        ("request (9000 tokens) exceeds the available context size (2048 tokens)", 100),
        ("This model's maximum context length is 2048 tokens. However, you requested 9000", 100),
        ("prompt is too long: 9000 tokens > 2048 maximum", 100),
        ("Too much.", 18),
    ],
)
def test_one_overflow_is_enough_where_the_window_was_unknown(
    kernel_with, scripted_model, records, chat, message, exchanges
):
    kernel = kernel_with()
    scripted_model.responds(overflows_above(2048, message))
    with pytest.raises(LLMError, match=message[:7]):
        kernel.complete(chat(exchanges), context=[Fitting()])
    kernel.complete(chat(exchanges), context=[Fitting(scale=0.7)])
    assert kernel.complete(chat(300), context=[Fitting()]).text == "Ok"
    assert len(records.of("window")) == 1


def test_a_tighter_fit_by_choice_binds_no_other_call(kernel_with, scripted_model, chat):
    kernel = kernel_with(context_window=100_000)
    kernel.complete(chat(20), context=[Fitting(scale=0.5)])
    kernel.complete(chat(20), context=[Fitting()])
    tight, whole = scripted_model.requests
    assert estimate(tight) <= estimate(whole) / 2
    assert list(whole.messages) == chat(20)


def test_a_server_that_counts_more_gets_less(kernel_with, scripted_model, chat):
    kernel = kernel_with(context_window=4000)
    scripted_model.responds(lambda request: Answer(["Ok"], usage=Usage(2 * estimate(request), 1)))
    first, second = (kernel.complete(chat(50), context=[Fitting()]) for _ in range(2))
    assert second.usage.input_tokens <= 2800 < first.usage.input_tokens


def test_a_summary_is_neither_streamed_nor_left_off_the_bill(kernel_with, scripted_model, chat):
    kernel = kernel_with(tokens={"fit": "summarize"}, context_window=3000)
    scripted_model.answers("Cusco it is.").answers("Go in May.")
    with kernel.stream(chat(18)) as stream:
        assert list(stream.text()) == ["Go in May."]
    assert scripted_model.requests[1].messages[2].text.endswith("Cusco it is.")
    assert stream.reply.usage == Usage(22, 14)


def test_a_broken_tokenizer_does_not_stop_a_call(kernel_with, records, chat):
    kernel = kernel_with(context_window=1000, tokenizer="./absent")
    assert kernel.complete(chat(50), context=[Fitting()]).records
    assert "cannot be used" in records.of("tokenizer")[0].message


@pytest.mark.parametrize("finish", ["refusal", "content_filter", "length"])
def test_a_summary_that_is_not_whole_is_not_used(kernel_with, scripted_model, chat, finish):
    kernel = kernel_with(tokens={"fit": "summarize"}, context_window=3000)
    scripted_model.answers("I will not", finish=finish).answers("Ok", usage=None)
    for _ in range(2):
        assert kernel.complete(chat(18)).records[0].data["cuts"][0][0] == "dropped"
        assert "I will not" not in scripted_model.requests[-1].messages[2].text
    assert len(scripted_model.requests) == 3


def test_a_summary_that_could_not_be_extended_says_so(kernel_with, scripted_model, chat):
    kernel = kernel_with(tokens={"fit": "summarize"}, context_window=3000)
    scripted_model.answers("Cusco it is.").answers("No.", finish="refusal", usage=None)
    kernel.complete(chat(40))
    mark = scripted_model.requests[-1].messages[2].text
    assert mark.endswith("Cusco it is.\n[What came after this could not be summarised.]")


@pytest.mark.parametrize("in_settings", [False, True])
def test_a_chosen_max_tokens_is_kept_though_it_equals_the_models_limit(
    kernel_with, scripted_model, chat, in_settings
):
    chosen = {"max_tokens": 1200}
    kernel = kernel_with(context_window=2000, max_output=1200, **chosen if in_settings else {})
    kernel.complete(chat(50), context=[Fitting()], **{} if in_settings else chosen)
    [sent] = scripted_model.requests
    assert (sent.params.max_tokens, estimate(sent) < 800) == (1200, True)
