import json

import pytest

from llmbay import Kernel, LLMError, Message, Reply, SettingsError, Usage
from llmbay_testing import Raw
from llmbay_tokens import cost

USAGE = Usage(1_000_000, 100_000, cached_tokens=600_000, cache_write_tokens=100_000)


def reply(model="scripted/m", usage=USAGE, **more):
    return Reply(Message.assistant("Ok"), "stop", model=model, usage=usage, **more)


def test_a_price_in_the_settings_prices_cached_tokens_as_such(kernel_with):
    price = {"input": 2, "output": 10, "cached_input": 0.5, "cache_write": 3}
    assert cost(kernel_with(price=price), reply()) == pytest.approx(0.6 + 0.3 + 0.3 + 1)
    assert cost(kernel_with(price={"input": 2, "output": 10}), reply()) == pytest.approx(3)
    assert cost(kernel_with(price={"input": 0, "output": 0}), reply()) == 0


def test_half_a_price_is_refused(kernel_with):
    with pytest.raises(SettingsError, match=r"price\.output"):
        kernel_with(price={"input": 2}).status()


def test_list_prices_apply_only_where_the_vendor_bills():
    routes = {"second": "https://api.openai.com/v1", "own": "http://127.0.0.1:1/v1"}
    kernel = Kernel({"openai": {"routes": {n: {"base_url": url} for n, url in routes.items()}}})
    usage = Usage(10_000, 1000, cached_tokens=4000)
    listed = pytest.approx((6000 * 2.5 + 4000 * 1.25 + 1000 * 10) / 1e6)
    assert cost(kernel, reply("openai/gpt-4o", usage)) == listed
    assert cost(kernel, reply("second/alias", usage, served_model="gpt-4o")) == listed
    assert cost(kernel, reply("own/gpt-4o", usage)) is None
    assert cost(kernel, reply("openai/unheard-of", usage)) is None
    moved = Kernel({"openai": {"base_url": "https://llm.example.com/v1"}})
    assert cost(moved, reply("openai/gpt-4o", usage)) is None


def test_no_usage_is_unknown_and_a_replay_is_free(kernel_with):
    kernel = kernel_with(price={"input": 2, "output": 10})
    assert cost(kernel, reply(usage=None)) is None
    assert cost(kernel, reply(cached=True)) == 0


def test_every_billed_attempt_counts_at_its_own_models_price(scripted_model):
    prices = {"a": 1e6, "b": 2e6}
    models = {name: {"price": {"input": price, "output": 0}} for name, price in prices.items()}
    settings = {
        "scripted": {"models": models},
        "retry": {"max_retries": 0},
        "router": {"tasks": {"job": {"models": ["scripted/a", "scripted/b"]}}},
    }
    scripted_model.answers("", usage=Usage(1, 0)).answers("Ok", usage=Usage(10, 1))
    scripted_model.answers("Not JSON", usage=Usage(100, 1)).fails("auth")
    with Kernel(settings, [scripted_model]) as kernel:
        assert cost(kernel, kernel.complete("Hi", model="task/job")) == 1 + 20
        for expected in (100, 0):
            with pytest.raises(LLMError) as raised:
                kernel.complete("Hi", model="scripted/a", output=list[int])
            assert cost(kernel, raised.value) == expected


def test_a_reported_cost_comes_after_the_users_price_and_before_the_list(kernel_with):
    usage = Usage(1_000_000, 0, reported_cost=0.25)
    assert cost(kernel_with(price={"input": 2, "output": 10}), reply(usage=usage)) == 2
    assert cost(Kernel(), reply("openai/gpt-4o", usage)) == 0.25


def test_a_write_for_an_hour_costs_twice_the_input(kernel_with):
    usage = Usage(100_000, 0, cache_write_tokens=100_000, cache_write_1h_tokens=60_000)
    price, billed = {"input": 3, "output": 15, "cache_write": 3.75}, pytest.approx(0.15 + 0.36)
    assert cost(kernel_with(price=price), reply(usage=usage)) == billed
    assert cost(Kernel(), reply("anthropic/claude-sonnet-4-6", usage)) == billed
    own = kernel_with(price=price | {"cache_write_1h": 5})
    assert cost(own, reply(usage=usage)) == pytest.approx(0.15 + 0.3)


@pytest.mark.parametrize(
    ("tier", "dollars"), [(None, 0.25), ("priority", 0.5), ("flex", 0.125), ("scale", None)]
)
def test_a_tier_has_its_own_list_price_or_none(tier, dollars):
    assert cost(Kernel(), reply("openai/gpt-5.4", Usage(100_000, 0, service_tier=tier))) == dollars


def test_a_search_costs_its_fee_and_is_never_free_for_lack_of_one(kernel_with):
    searched, price = Usage(0, 0, web_searches=3), {"input": 2, "output": 10}
    assert cost(kernel_with(price=price), reply(usage=searched)) is None
    priced = kernel_with(price=price | {"web_search": 0.01})
    assert cost(priced, reply(usage=searched + searched)) == pytest.approx(0.06)
    with Kernel() as kernel:
        assert cost(kernel, reply("anthropic/claude-sonnet-4-5", searched)) == pytest.approx(0.03)
        assert cost(kernel, reply("deepseek/deepseek-chat", searched)) is None


def grounded(model):
    candidate = {"content": {"parts": [{"text": "Ok"}]}, "finishReason": "STOP"}
    candidate["groundingMetadata"] = {"webSearchQueries": ["tides", "moon"]}
    counts = {"promptTokenCount": 1}
    return {"candidates": [candidate], "usageMetadata": counts, "modelVersion": model}


COUNTS = {"input_tokens": 1, "output_tokens": 1}
ON_MESSAGES = {
    "type": "message",
    "content": [{"type": "text", "text": "Ok"}],
    "stop_reason": "end_turn",
    "usage": COUNTS | {"server_tool_use": {"web_search_requests": 2}},
}
ON_RESPONSES = {
    "object": "response",
    "status": "completed",
    "output": [
        {"type": "web_search_call", "id": "a", "action": {"type": "search"}},
        {"type": "web_search_call", "id": "b", "action": {"type": "open_page"}},
        {"type": "file_search_call", "id": "c"},
        {"type": "message", "id": "d", "content": [{"type": "output_text", "text": "Ok"}]},
    ],
    "usage": COUNTS,
}


@pytest.mark.parametrize(
    ("section", "more", "body", "searches"),
    [
        ("anthropic", {}, ON_MESSAGES, (2, 0)),
        ("openai", {"api": "responses"}, ON_RESPONSES, (1, 1)),
        ("gemini", {}, grounded("gemini-3-flash"), (2, 0)),
        ("gemini", {}, grounded("gemini-2.5-flash"), (1, 0)),
    ],
)
def test_each_protocol_counts_its_searches(scripted_server, section, more, body, searches):
    headers = {"content-type": "application/json"}
    scripted_server.plays(Raw([json.dumps(body).encode()], headers=headers))
    route = {"base_url": scripted_server.url + "/v1"} | more
    with Kernel({section: {"routes": {"own": route}}}) as kernel:
        usage = kernel.complete("Look it up", model="own/m", max_tokens=9).usage
    assert (usage.web_searches, usage.file_searches) == searches
