import json
import os
import select
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from llmbay_cli import main

AGENT = Path(__file__).parents[2] / "examples" / "file_agent.py"
HOSTILE = "a\x1b]0;title\x07\x1b[2J\x9b31m\rb"


@pytest.fixture
def server(scripted_server, llmbay_home):
    route = {"base_url": scripted_server.url + "/v1"}
    settings = {"model": "r/a", "openai": {"routes": {"r": route}}}
    (llmbay_home / "settings.yaml").write_text(json.dumps(settings))
    return scripted_server


def llmbay(*arguments, typed=""):
    return CliRunner().invoke(main, arguments, typed, catch_exceptions=False, color=True)


def sent(server):
    return [message["content"] for message in server.requests[-1].body["messages"]]


def test_a_named_chat_resumes_with_its_model_and_system_prompt(server):
    server.answers("One.").answers("Two.").answers("Three.")
    typed = "/etc/hosts?\n\n/modle x\n/model r/b\nOops\n/undo\n/exit\nNot read\n"
    first = llmbay("chat", "talk", "-s", "Be brief.", typed=typed)
    second = llmbay("chat", "talk", typed='"""\n/two\nlines\n"""\n/cost\n')

    assert (first.stdout, second.stdout) == ("One.\nTwo.\n", "Three.\n")
    assert "not a command" in first.stderr
    assert "3 steps, 33 tokens in, 21 out, cost unknown" in second.stderr
    assert sent(server) == ["Be brief.", "/etc/hosts?", "One.", " /two\nlines"]
    assert server.requests[-1].body["model"] == "b"


def test_with_no_model_set_the_chat_chooses_as_ask_does(scripted_server, llmbay_home, monkeypatch):
    settings = {"deepseek": {"base_url": scripted_server.url, "api_key_env": "CHAT_KEY"}}
    (llmbay_home / "settings.yaml").write_text(json.dumps(settings))
    monkeypatch.setenv("CHAT_KEY", "test-key")
    result = llmbay("chat", typed="Hi\n")
    assert "so using deepseek/" in result.stderr
    assert (result.exit_code, len(scripted_server.requests)) == (0, 1)


@pytest.mark.parametrize("cap", ["-1", "nan"])
def test_an_impossible_cap_is_refused_by_name(server, cap):
    assert "--max-cost: expected dollars from 0 up" in llmbay("chat", "--max-cost", cap).stderr


def test_log_shows_each_routing_choice_once(server, llmbay_home):
    file, tasks = llmbay_home / "settings.yaml", {"talk": {"models": "r/a"}}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"router": {"tasks": tasks}}))
    llmbay("chat", "talk", "-m", "task/talk", typed="Hi\n")
    assert llmbay("log", "talk").stdout.count("task/talk goes to r/a") == 1


def test_a_piped_file_may_come_from_windows(server):
    llmbay("chat", typed="/model r/b\r\nCafé?\r\n".encode("utf-8-sig"))
    assert (sent(server), server.requests[0].body["model"]) == (["Café?"], "b")
    assert "not UTF-8" in llmbay("chat", typed="Café?".encode("utf-16")).stderr
    assert len(server.requests) == 1


def test_a_piped_chat_stops_at_an_error(server):
    server.fails(401)
    result = llmbay("chat", typed="One\nTwo\n")
    assert (result.exit_code, len(server.requests)) == (1, 1)
    assert "[auth]" in result.stderr


def test_model_text_cannot_command_the_terminal(server):
    server.answers(*HOSTILE, reasoning=HOSTILE, calls=[(HOSTILE, HOSTILE)]).fails(400, HOSTILE)
    shown = llmbay("chat", "talk", typed="Hi\n").output
    shown += llmbay("log", "talk").output + llmbay("log", "talk", "--json").output
    assert r"a\x1b]0;title" in shown
    assert not set(shown) & set("\x1b\x07\x9b\r")


def test_log_shows_the_journal_even_while_the_settings_are_broken(server, llmbay_home):
    server.fails(503, headers={"retry-after": "0.01"}).answers("Lima.")
    llmbay("chat", "talk", typed="Capital?\n")
    (llmbay_home / "settings.yaml").write_text("model: [")

    shown = llmbay("log", "talk").stdout
    for words in ("Capital?", "1: r/a", "1 after server", "11 tokens in, 7 out", "Lima."):
        assert words in shown
    assert json.loads(llmbay("log", "talk", "--json").stdout)[0]["kind"] == "prompt"
    assert "no conversation 'tlak'" in llmbay("log", "tlak").stderr
    assert json.loads(llmbay("log", "--json").stdout) == ["talk"]


@pytest.mark.skipif(sys.platform != "linux", reason="uses setsid to give the chat a terminal")
def test_ctrl_c_stops_the_answer_and_not_the_chat(server):
    def wait_for(words):
        screen = b""
        while words not in screen:
            assert select.select([keyboard], [], [], 30)[0], screen
            screen += os.read(keyboard, 1)

    server.answers("Once upon", " a time", hold_after=1).fails(401).answers("The end.")
    keyboard, terminal = os.openpty()
    command = ["setsid", "--ctty", sys.executable, "-m", "llmbay", "chat"]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal) as chat:
        try:
            for shown, typed in [
                (b"> ", b"A story\n"),
                (b"Once upon", b"\x03"),
                (b"> ", b"Shorter\n"),
                (b"[auth]", b"/retry\n"),
                (b"The end.", b"/exit\n"),
            ]:
                wait_for(shown)
                os.write(keyboard, typed)
            assert chat.wait(30) == 0
        finally:
            chat.kill()
            os.close(keyboard)
            os.close(terminal)
    server.wait_for_abandoned()
    assert sent(server) == ["A story", "Once upon\n[This answer was interrupted here.]", "Shorter"]


def test_the_example_agent_edits_what_it_is_allowed_to(server, tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "notes.txt").write_text("Teh end")
    (folder / ".env").write_text("KEY=hush")
    writes = {"notes.txt": "The end", "declined.txt": "No", "../outside.txt": "No"}
    server.answers(
        calls=[("list_files",), *(("read_file", {"path": p}) for p in ("notes.txt", ".env"))]
    )
    server.answers(calls=[("write_file", {"path": p, "content": c}) for p, c in writes.items()])
    server.answers("Fixed.")

    command = [sys.executable, AGENT, folder, "Fix the spelling"]
    shown = subprocess.run(
        command, input="y\nn\n", stdout=subprocess.PIPE, text=True, check=True
    ).stdout

    assert "-Teh end\n+The end" in shown
    assert "Fixed." in shown
    files = {file.name: file.read_text() for file in tmp_path.rglob("*.txt")}
    assert files == {"notes.txt": "The end"}
    assert b"hush" not in server.requests[-1].content
