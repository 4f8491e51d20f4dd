"""Against llama.cpp with a small real model. These assert on structure, not on wording."""

import os
import subprocess
import sys

import pytest

from llmbay import LLMError, Message

pytestmark = pytest.mark.real_model


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"It is sunny in {city}."


@pytest.fixture(params=["chat", "responses", "anthropic"])
def model(request):
    return f"{request.param}/smol"


@pytest.fixture
def kernel(connect, llama_url, monkeypatch):
    monkeypatch.setenv("LLAMA_KEY", "test-key")
    return connect(
        base_url=f"{llama_url}/v1", api_key_env="LLAMA_KEY", temperature=0, max_tokens=200
    )


def test_text_streams(kernel, model):
    with kernel.stream("What is the capital of France?", model=model) as stream:
        pieces = list(stream.text())
    assert len(pieces) > 1
    assert (stream.reply.text, stream.reply.finish_reason) == ("".join(pieces), "stop")
    assert stream.reply.usage.input_tokens > 0


def test_a_tool_exchange_takes_two_turns(kernel, model):
    history = [Message.user("What is the weather in Paris?")]
    first = kernel.complete(history, model=model, tools=[get_weather])
    (call,) = first.tool_calls
    history += [first.message, Message.tool_result(call, get_weather(**call.arguments))]
    second = kernel.complete(history, model=model, tools=[get_weather])
    assert (second.finish_reason, bool(second.text)) == ("stop", True)


def test_a_cut_answer_says_so(kernel, model):
    assert (
        kernel.complete("Tell a long story.", model=model, max_tokens=16).finish_reason == "length"
    )


def test_overflow_and_a_wrong_key_are_classed(kernel, model, monkeypatch):
    with pytest.raises(LLMError) as overflow:
        kernel.complete("word " * 3000, model=model)
    monkeypatch.setenv("LLAMA_KEY", "wrong-key")
    with pytest.raises(LLMError) as auth:
        kernel.complete("Hi", model=model)
    assert (overflow.value.code, auth.value.code) == ("context_overflow", "auth")


def test_the_server_names_its_model_and_window(kernel):
    assert [(m.model, m.facts.context_window) for m in kernel.models("chat")] == [
        ("chat/smol", 2048)
    ]


def test_the_command_gets_a_real_answer(llama_url, llmbay_home):
    route = f"{{preset: llama.cpp, base_url: '{llama_url}/v1', temperature: 0}}"
    (llmbay_home / "settings.yaml").write_text(f"openai:\n  routes:\n    llama: {route}\n")
    command = [
        sys.executable,
        "-m",
        "llmbay",
        "ask",
        "-m",
        "llama/smol",
        "What is the capital of France?",
    ]
    environment = os.environ | {"LLAMA_API_KEY": "test-key"}
    assert subprocess.check_output(command, env=environment, stdin=subprocess.DEVNULL).strip()
