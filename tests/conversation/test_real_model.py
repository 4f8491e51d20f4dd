import pydantic
import pytest

from llmbay import Kernel
from llmbay_conversation import Conversation

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(1200)]


@pytest.fixture
def kernel(llama_url, monkeypatch):
    monkeypatch.setenv("LLAMA_KEY", "test-key")
    route = {"base_url": llama_url + "/v1", "api_key_env": "LLAMA_KEY"}
    route |= {"temperature": 0, "max_tokens": 200}
    constrained = route | {"models": {"smol": {"schema": True}}}
    settings = {
        "openai": {"routes": {"chat": constrained, "responses": route | {"api": "responses"}}},
        "anthropic": {"routes": {"messages": route | {"base_url": llama_url}}},
    }
    with Kernel(settings) as kernel:
        yield kernel


@pytest.mark.parametrize("route", ["chat", "responses", "messages"])
def test_the_tool_loop(kernel, route):
    cities = []

    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        cities.append(city)
        return "Sunny, 21 degrees."

    chat = Conversation(kernel, "weather", model=f"{route}/smol", tools=[get_weather], max_steps=4)
    reply = chat.run("What is the weather in Paris?")

    assert "Paris" in cities[0]
    assert reply.text
    assert [message.role for message in chat.messages[:3]] == ["user", "assistant", "tool"]


def test_output(kernel):
    class City(pydantic.BaseModel):
        name: str
        is_capital: bool

    reply = Conversation(kernel, model="chat/smol").run("Describe Paris.", output=City)
    assert isinstance(reply.output, City)


def test_a_history_beyond_a_window_that_nobody_declared_is_fitted(kernel):
    filler = "The quick brown fox jumps over the lazy dog. " * 10
    history = [{"role": role, "content": filler} for role in ["user", "assistant"] * 20]
    chat = Conversation(kernel, model="chat/smol")
    reply = chat.run([*history, "Which animal jumps?"], stop=".")

    assert reply.usage.input_tokens < 2048
    assert [e["code"] for e in chat.journal() if e["kind"] == "failure"] == ["context_overflow"]
