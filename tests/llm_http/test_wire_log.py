import json
import logging
import stat

import pytest

from llmbay import Kernel, LLMError
from wire import http, openai_error

KEY, TOKEN = "sk-very-secret", "gateway-token"


@pytest.fixture
def kernel(scripted_server, monkeypatch):
    monkeypatch.setenv("HOUSE_KEY", KEY)
    route = {
        "base_url": f"{scripted_server.url}?api-version=1",
        "api_key_env": "HOUSE_KEY",
        "extra_headers": {"x-gate": TOKEN},
        "retry": {"max_retries": 2, "initial_delay": 0.001},
    }
    with Kernel({"model": "house/m", "openai": {"routes": {"house": route}}}) as kernel:
        yield kernel


def test_the_wire_log_has_both_sides_and_no_secret(kernel, scripted_server, tmp_path, monkeypatch):
    (log := tmp_path / "wire.jsonl").touch(0o644)
    monkeypatch.setenv("LLMBAY_WIRE_LOG", str(log))
    echo = openai_error(f"Busy: {KEY} {TOKEN}")
    scripted_server.plays(http(503, echo, {"set-cookie": "id=crumbs", "x-echo": KEY}))
    scripted_server.answers("Lima")
    with kernel.stream("Capital of Peru?") as stream:
        assert "".join(stream.text()) == "Lima"
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [line.get("status", "sent") for line in lines] == ["sent", 503, "sent", 200]
    assert lines[0]["id"] == lines[1]["id"] != lines[2]["id"]
    assert "Capital of Peru?" in lines[0]["body"]
    assert "Busy" in lines[1]["body"]
    assert "Lima" in lines[3]["body"]
    assert not [each for each in (KEY, TOKEN, "crumbs") if each in log.read_text()]
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


def test_an_unwritable_wire_log_warns_once_and_fails_no_call(kernel, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("LLMBAY_WIRE_LOG", str(tmp_path / "missing" / "wire.jsonl"))
    kernel.complete("Hi")
    kernel.complete("Hi")
    assert caplog.text.count("LLMBAY_WIRE_LOG cannot be written") == 1


@pytest.mark.parametrize("texts", [None, 1, 500])
def test_a_failed_call_is_logged_once_without_text(kernel, scripted_server, caplog, texts):
    failure = http(503, openai_error("Cannot do: my diary"))
    for script in (scripted_server, scripted_server.embeddings):
        script.responds(lambda request: failure)
    with caplog.at_level(logging.WARNING), pytest.raises(LLMError):
        kernel.embed(["a"] * texts, model="house/m") if texts else kernel.complete("my diary")
    [line] = caplog.messages
    assert line.startswith("A call failed: model='house/m' code='server' status=503 request_id=")
    assert line.endswith(" attempts=3")
