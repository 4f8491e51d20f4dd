"""`llmbay chat --mcp` and the example, as a person runs them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from llmbay_cli import main
from mcp_fixtures import section, stdio

AGENT = Path(__file__).parents[2] / "examples" / "mcp_agent.py"


@pytest.fixture
def model(scripted_server, llmbay_home):
    route = {"base_url": scripted_server.url + "/v1"}
    settings = {"model": "r/a", "openai": {"routes": {"r": route}}} | section(main=stdio())
    (llmbay_home / "settings.yaml").write_text(json.dumps(settings))
    return scripted_server


def chat(*arguments, typed):
    return CliRunner().invoke(main, ["chat", *arguments], typed, catch_exceptions=False)


def results(model):
    return [
        each["content"] for each in model.requests[-1].body["messages"] if each["role"] == "tool"
    ]


@pytest.mark.mcp
def test_the_chat_asks_before_each_tool_that_is_not_read_only(model, tmp_path):
    files = [tmp_path / name for name in ("approved", "declined\x9b2J", "unanswered")]
    writes = [("write", {"path": str(file)}) for file in files]
    model.answers("Let me see.", calls=[("add", {"a": 1}), *writes]).answers("Done.")
    done = chat("--mcp", "main", typed="Go\ny\nNot that one\n")

    assert (done.exit_code, done.stdout) == (0, "Let me see.\nDone.\n")
    assert done.stderr.count("Run it?") == 3
    assert "declined\\x9b2J" in done.stderr
    assert [file.exists() for file in files] == [True, False, False]
    declined = "The user declined this call."
    expected = ["2", "Written.", f"{declined} Not that one", declined]
    assert all(got.endswith(text) for got, text in zip(results(model), expected, strict=True))


def test_the_chat_works_without_the_extra_and_names_it_when_it_is_needed(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "llmbay_mcp", None)
    model.answers("Hello.")
    assert chat(typed="Hi\n").stdout == "Hello.\n"
    refused = chat("--mcp", "main", typed="Hi\n")
    assert (refused.exit_code, len(model.requests)) == (1, 1)
    assert "the extra `mcp`" in refused.stderr


@pytest.mark.mcp
def test_the_example_writes_only_after_a_yes_which_may_come_in_a_later_run(model, tmp_path):
    def agent(*task, typed):
        command = [sys.executable, AGENT, notes, *task]
        return subprocess.run(command, input=typed, capture_output=True, text=True)

    notes = tmp_path / "notes.txt"
    model.answers(calls=[("read_notes", {})])
    model.answers(calls=[("add_note", {"text": text}) for text in ("Boiler", "Roof")])
    model.answers("Noted.")

    assert "to carry on" in agent("Note the boiler.", typed="").stderr
    assert not notes.exists()
    done = agent(typed="y\nn\n")
    assert done.stdout.endswith("Noted.\n"), done.stderr
    assert notes.read_text() == "Boiler\n"
    assert results(model)[:2] == ["There are no notes yet.", "Added."]
