import pytest

from llmbay import Kernel, LLMError, Message, Reply, SettingsError, Usage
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
