import os
import subprocess
import sys
from pathlib import Path

import anthropic
import httpx
import openai
import pytest

from llmbay import Kernel, LLMError, Tool
from llmbay_testing import Answer

ANSWER = Answer(["Li", "ma"], ["Hm."], [("weather", {"city": "Lima"})])
QUESTION = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def kernel(scripted_model):
    with Kernel({"model": "scripted/m"}, [scripted_model], discover=False) as kernel:
        yield kernel


def test_turns_play_in_order_and_the_last_repeats(kernel, scripted_model):
    scripted_model.fails("quota", status=402).answers("One").answers("Two")
    with pytest.raises(LLMError) as raised:
        kernel.complete("a")

    assert (raised.value.code, raised.value.status) == ("quota", 402)
    assert [kernel.complete(prompt).text for prompt in "bcd"] == ["One", "Two", "Two"]
    assert [request.messages[0].text for request in scripted_model.requests] == list("abcd")


def test_a_turn_may_depend_on_the_request(kernel, scripted_model):
    scripted_model.responds(lambda request: Answer([request.messages[-1].text.upper()]))
    assert kernel.complete("loud").text == "LOUD"


def test_scripted_calls_are_checked_like_any_others(kernel, scripted_model):
    scripted_model.answers(calls=[("weather", {"city": "Lima"}), ("weather", '{"city": ')])
    good, bad = kernel.complete("Hi", tools=[Tool("weather")]).tool_calls
    assert (good.arguments, bad.error.kind) == ({"city": "Lima"}, "not_json")


def test_waiting_in_vain_says_for_what(scripted_model):
    with pytest.raises(TimeoutError, match="2 requests"):
        scripted_model.wait_for_requests(2, timeout=0.01)


def test_the_vendors_sdk_reads_the_servers_chat_and_responses(scripted_server):
    scripted_server.plays(ANSWER)
    with openai.OpenAI(base_url=scripted_server.url, api_key="sdk-key") as client:
        with client.chat.completions.stream(model="m", messages=QUESTION) as stream:
            message = stream.get_final_completion().choices[0].message
        with client.responses.stream(model="m", input="Hi") as stream:
            response = stream.get_final_response()

    assert message.content == response.output_text == "Lima"
    assert message.tool_calls[0].function.arguments == '{"city": "Lima"}'
    assert response.output[-1].arguments == '{"city": "Lima"}'
    assert [request.key for request in scripted_server.requests] == ["sdk-key"] * 2


def test_the_vendors_sdk_reads_the_servers_messages(scripted_server):
    scripted_server.plays(ANSWER)
    with (
        anthropic.Anthropic(base_url=scripted_server.url, api_key="sdk-key") as client,
        client.messages.stream(model="m", messages=QUESTION, max_tokens=99) as stream,
    ):
        thought, text, call = stream.get_final_message().content

    assert (thought.thinking, text.text, call.input) == ("Hm.", "Lima", {"city": "Lima"})


def test_the_server_plays_failures_raw_bytes_and_dropped_connections(scripted_server):
    scripted_server.fails(429, "Slow down.", headers={"retry-after": "3"})
    scripted_server.sends(b"\xff", 0.001, b"raw", status=201).sends(b"half", drop=True)
    with httpx.Client(base_url=scripted_server.url) as client:
        failure, raw = client.post("/"), client.post("/")
        with pytest.raises(httpx.RemoteProtocolError):
            client.post("/")

    assert (failure.status_code, failure.headers["retry-after"]) == (429, "3")
    assert failure.json()["error"]["message"] == "Slow down."
    assert (raw.status_code, raw.content) == (201, b"\xffraw")
    assert scripted_server.connections == 1


def test_the_fixtures_hide_the_machines_settings_and_keys(tmp_path):
    (tmp_path / "settings.yaml").write_text("model: real/expensive\n")
    Path(".env").write_text("ANTHROPIC_API_KEY=from-the-folder\n")
    Path("test_inner.py").write_text(
        "import os, llmbay, pytest\n"
        "def test_inner(llmbay_home):\n"
        "    assert not {'HTTPS_PROXY', 'OPENAI_BASE_URL'} & set(os.environ)\n"
        "    with llmbay.Kernel() as kernel:\n"
        "        assert kernel.status().model is None\n"
        "        for name in ('openai', 'anthropic'):\n"
        "            with pytest.raises(llmbay.LLMError, match='not set'):\n"
        "                kernel.run(kernel.host.key(kernel.host.generation.routes[name]))\n"
    )
    ambient = {"LLMBAY_HOME": str(tmp_path), "OPENAI_API_KEY": "a-real-key"}
    ambient |= {"HTTPS_PROXY": "unused", "OPENAI_BASE_URL": "unused"}
    run = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "llmbay"]
    result = subprocess.run(run, env=os.environ | ambient, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
