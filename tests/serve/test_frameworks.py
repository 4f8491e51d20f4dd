"""Unmodified frameworks finish a streamed tool loop. They are in the group `frameworks`."""

import pytest

from gateway_fixtures import KEY, PROTOCOLS

pytestmark = [pytest.mark.gateway, pytest.mark.parametrize("onto", PROTOCOLS)]


@pytest.fixture(autouse=True)
def script(upstream, monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.delenv(name, raising=False)
    upstream.answers(reasoning="Hm.", calls=[("weather", {"city": "Oslo"})])
    upstream.answers("It ", "rains.")


def weather(city: str) -> str:
    """The weather in a city."""
    return f"Rain in {city}"


def assert_looped(upstream):
    assert [request.body["stream"] for request in upstream.requests] == [True, True]
    assert b"Rain in Oslo" in upstream.requests[1].content


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_pydantic_ai(gateway, upstream, protocol, onto):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    if protocol == "messages":
        provider = AnthropicProvider(base_url=gateway.url, api_key=KEY)
    else:
        provider = OpenAIProvider(base_url=f"{gateway.url}/v1", api_key=KEY)
    kinds = {"chat": OpenAIChatModel, "responses": OpenAIResponsesModel, "messages": AnthropicModel}
    agent = Agent(kinds[protocol](f"{onto}/m", provider=provider), tools=[weather])

    async with agent, agent.run_stream("Weather?") as run:
        assert await run.get_output() == "It rains."

    assert_looped(upstream)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_langchain(gateway, upstream, protocol, onto):
    from langchain_anthropic import ChatAnthropic
    from langchain_core.messages import HumanMessage
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    named = {"model": f"{onto}/m", "api_key": KEY}
    if protocol == "messages":
        model = ChatAnthropic(base_url=gateway.url, **named)
    else:
        on_responses = protocol == "responses"
        model = ChatOpenAI(base_url=f"{gateway.url}/v1", use_responses_api=on_responses, **named)
    model, history = model.bind_tools([weather]), [HumanMessage("Weather?")]

    def turn():
        first, *rest = model.stream(history)
        return sum(rest, first)

    history.append(asking := turn())
    history += [tool(weather).invoke(call) for call in asking.tool_calls]

    assert turn().text == "It rains."
    assert_looped(upstream)
