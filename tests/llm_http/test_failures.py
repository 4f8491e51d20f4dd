import json
import time
from email.utils import formatdate

import pytest

import wire as w
from llmbay import LLMError

BILLING = "You exceeded your current quota, please check your plan and billing details."


def gemini(quota_id):
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": "17s"}]
    return [{"error": {"code": 429, "message": BILLING, "details": details}}]


def said(message, code=None):
    return w.openai_error(message, code=code)


@pytest.fixture
def failure(kernel, server):
    def fail(turn, kernel=kernel):
        server.plays(turn)
        with pytest.raises(LLMError) as caught:
            kernel.complete("Hi", model="chat/m")
        return caught.value

    return fail


@pytest.mark.parametrize(
    ("status", "body", "code"),
    [
        (401, said("Unknown key."), "auth"),
        (403, said("Not for you."), "auth"),
        (400, [said("API key not valid. Please pass a valid API key.")], "auth"),
        (402, said("Insufficient Balance"), "quota"),
        (429, said(BILLING, "insufficient_quota"), "quota"),
        (429, said("Limit reached.", "project_spend_limit_exceeded"), "quota"),
        (
            429,
            {
                "error": {
                    "type": "rate_limit_error",
                    "details": {"error_code": "enforced_spend_limit_reached"},
                }
            },
            "quota",
        ),
        (400, said("Your credit balance is too low."), "quota"),
        (400, said("Make sure your account is in good standing.", "Arrearage"), "quota"),
        (429, gemini("GenerateRequestsPerDayPerProject"), "quota"),
        (429, said("Reached tokens per day (TPD).", "rate_limit_exceeded"), "quota"),
        (429, gemini("GenerateRequestsPerMinutePerProject"), "rate_limit"),
        (429, said(f"{BILLING} See error-code#token-limit", "insufficient_quota"), "rate_limit"),
        (429, said("You have exceeded token rate limit; see quotaincrease."), "rate_limit"),
        (
            413,
            said("Request too large on tokens per minute (TPM).", "rate_limit_exceeded"),
            "rate_limit",
        ),
        (400, said("This model's maximum context length is 8192 tokens."), "context_overflow"),
        (400, said("prompt is too long: 9001 tokens > 8192 maximum"), "context_overflow"),
        (500, {"error": {"type": "exceed_context_size_error"}}, "context_overflow"),
        (
            400,
            {"object": "error", "message": "Range of input length should be [1, 9]"},
            "context_overflow",
        ),
        (
            400,
            {
                "error": {
                    "message": "Provider returned error",
                    "metadata": {"raw": json.dumps(said("prompt is too long"))},
                }
            },
            "context_overflow",
        ),
        (400, said("The prompt was filtered.", "content_filter"), "content_filter"),
        (400, said("max_tokens must be a positive number of tokens."), "invalid_request"),
        (
            400,
            {"error": {"message": "Bad call.", "failed_generation": "prompt is too long"}},
            "invalid_request",
        ),
        (422, {"detail": [{"msg": "bad", "input": "prompt is too long"}]}, "invalid_request"),
        (429, said("Over 30 requests per minute. Upgrade for more per day."), "rate_limit"),
        (404, "no such model", "invalid_request"),
        (408, {}, "timeout"),
        (413, None, "too_large"),
        (529, w.anthropic_error("overloaded_error", "Busy."), "server"),
    ],
)
def test_errors_are_classed_by_meaning(failure, status, body, code):
    error = failure(w.http(status, body))
    assert (error.code, error.status) == (code, status)


def test_an_error_carries_the_vendors_words_as_one_printable_line(failure):
    error = failure(w.http(400, said("Bad\n\x1b[2Jthing")))
    assert (error.vendor_message, error.request_id, error.model) == (
        "Bad [2Jthing",
        "req_1",
        "chat/m",
    )


def test_a_gateways_page_is_transient_and_shown_by_its_title(failure):
    error = failure(w.html(520, "The origin did not answer"))
    assert (error.retryable, error.vendor_message) == (True, "The origin did not answer")


def test_waiting_is_not_offered_where_it_cannot_help(failure):
    message = "Request too large on tokens per minute (TPM): Limit 6000, Requested 9000"
    assert not failure(w.http(413, said(message, "rate_limit_exceeded"))).retryable
    assert not failure(w.http(500, {}, {"x-should-retry": "false"})).retryable


def test_a_route_can_add_wordings_for_overflow(failure, connect):
    kernel = connect(overflow_phrases=["Way Too Wordy"])
    assert failure(w.http(400, said("way too wordy")), kernel).code == "context_overflow"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        ({"x-ms-retry-after-ms": "86400000"}, 86400),
        ({"retry-after": "-3"}, 0),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "nan"}, None),
    ],
)
def test_every_form_of_retry_hint_is_read(failure, headers, seconds):
    assert failure(w.http(429, {}, headers)).retry_after == seconds


def test_a_hint_may_be_a_date_or_in_the_body(failure):
    date = formatdate(time.time() + 100, usegmt=True)
    assert 80 < failure(w.http(429, {}, {"retry-after": date})).retry_after <= 100
    assert failure(w.http(429, gemini("PerMinute"))).retry_after == 17


@pytest.mark.parametrize(
    ("status", "body", "code", "retryable"),
    [
        (200, said("Blocked.", "bio_policy"), "content_filter", False),
        (200, said("Blocked.", "misalignment_policy_violation"), "content_filter", False),
        (200, {"error": {"code": "image_too_small"}}, "invalid_request", False),
        (200, {"error": {"code": "failed_to_download_image"}}, "invalid_request", False),
        (200, {"error": {"code": "data_residency_mismatch"}}, "invalid_request", False),
        (200, {"error": {"code": "vector_store_timeout"}}, "server", True),
        (500, said("Jinja Exception: No user query found."), "invalid_request", False),
        (501, said("Not implemented."), "server", False),
        (400, said("No tool named prompt too long.", "tool_use_failed"), "server", True),
        (400, said("The input length exceeds the context length"), "context_overflow", False),
        (403, {"error": {"metadata": {"flagged_input": "arrearage"}}}, "content_filter", False),
    ],
)
def test_only_what_may_pass_is_worth_another_try(failure, status, body, code, retryable):
    error = failure(w.sse(body) if status == 200 else w.http(status, body))
    assert (error.code, error.retryable) == (code, retryable)


def test_a_firewalls_page_does_not_blame_the_key(failure):
    error = failure(w.html(403, "Just a moment..."))
    assert error.code == "bad_response"
    assert "firewall" in str(error)


@pytest.mark.parametrize(
    ("words", "seconds"),
    [
        ("Please try again in 1.25s. Visit us.", 1.25),
        ("Please try again in 250ms.", 0.25),
        ("Please try again in 1h2m3.5s.", 3723.5),
        ("Please retry after 6 seconds.", 6),
        ("Try again in 2 minutes", 120),
        ("Try again in 500 milliseconds", 0.5),
        ("Retry after 3 more steps.", None),
    ],
)
def test_a_wait_may_be_named_in_words_inside_a_stream(failure, words, seconds):
    assert failure(w.sse(said(words, "rate_limit_exceeded"))).retry_after == seconds
