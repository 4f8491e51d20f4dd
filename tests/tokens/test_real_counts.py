"""Counts against llama.cpp's own, with the tokenizer from the hub."""

import inspect
import json

import pytest

from llmbay import Kernel, LLMError, Message
from llmbay_tokens import Fitting, count

pytestmark = pytest.mark.real_model

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENGLISH = "The harbour was quiet that morning, and nobody had noticed the missing boat. " * 5
CHINESE = "今天早上港口很安静，没有人注意到那艘失踪的小船。请用一句话总结这段文字的主要内容。" * 3
CODE = inspect.getsource(json.detect_encoding)
PROMPTS = [
    "Hi",
    ENGLISH,
    CHINESE,
    CODE,
    "Größenwahn, привет, こんにちは, مرحبا 🙂👩‍👩‍👧",
    "\n\n  leading and trailing \t\r\n\n",
    json.dumps({"id": 1234567890, "pi": 3.14159, "url": "https://example.com/a?b=c"}),
    "{{ messages }} {% raw %}",
    [Message.system("You are terse."), "Capital of Peru?"],
    ["One?", Message.assistant("One."), "Two?", Message.assistant(" Two.\n"), "Three?"],
    [Message.system(CHINESE), CODE, Message.assistant(ENGLISH), "Why?"],
    ["Two user messages", "in a row"],
]


@pytest.fixture
def kernel_for(llama_url, monkeypatch):
    monkeypatch.setenv("LLAMA_KEY", "test-key")

    def make(**facts):
        route = {"base_url": f"{llama_url}/v1", "api_key_env": "LLAMA_KEY"}
        routes = {"llama": route | {"max_tokens": 1, "models": {"smol": facts}}}
        tokens = {"download_timeout": 100}
        return Kernel({"model": "llama/smol", "openai": {"routes": routes}, "tokens": tokens})

    return make


@pytest.mark.parametrize("prompt", PROMPTS, ids=range(len(PROMPTS)))
def test_a_count_equals_the_servers(kernel_for, prompt):
    with kernel_for(tokenizer=TOKENIZER) as kernel:
        counted = count(kernel, prompt)
        assert (counted.tokens, counted.exact) == (kernel.complete(prompt).usage.input_tokens, True)


@pytest.mark.parametrize("text", [ENGLISH, CHINESE, CODE], ids=["English", "Chinese", "code"])
def test_the_estimate_is_not_below_the_servers_count(kernel_for, text):
    with kernel_for() as kernel:
        estimated = count(kernel, text, system="Be brief.").tokens
        real = kernel.complete(text, system="Be brief.").usage.input_tokens
    assert real <= estimated <= 1.75 * real


def test_a_history_is_fitted_to_the_window_that_the_server_names(kernel_for, chat):
    with kernel_for(tokenizer=TOKENIZER) as kernel:
        with pytest.raises(LLMError) as raised:
            kernel.complete(chat(100), context=[Fitting()])
        assert raised.value.code == "context_overflow"
        reply = kernel.complete(chat(100), context=[Fitting()])
    assert 1400 < reply.usage.input_tokens == reply.records[0].data["tokens"] < 2048
