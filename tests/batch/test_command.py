import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner

from llmbay import Kernel
from llmbay_cli import main
from llmbay_testing import Answer, Failure

ARGUMENTS = ["batch", "in.jsonl", "-o", "out.jsonl"]
COMMAND = [sys.executable, "-m", "llmbay", *ARGUMENTS]


@pytest.fixture
def server(scripted_server, llmbay_home):
    def echo(request):
        prompt = request.body["messages"][-1]["content"]
        if prompt == "bad":
            return Failure(400, "No \x1b[31mway")
        if prompt == "long":
            return Answer(["LO"], finish="length")
        return Answer([prompt.upper()], hold_after=0 if prompt == "slow" else None)

    price = {"m": {"price": {"input": 1000, "output": 2000}}}
    route = {"base_url": f"{scripted_server.url}/v1", "models": price}
    settings = {"model": "r/m", "openai": {"routes": {"r": route}}}
    (llmbay_home / "settings.yaml").write_text(json.dumps(settings))
    return scripted_server.responds(echo)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_rerun_after_a_signal_pays_for_no_row_twice(server, write_prompts, records, stop, status):
    write_prompts("slow", "b", "c")
    out = Path("out.jsonl")
    with subprocess.Popen(
        COMMAND,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            server.wait_for_requests(3, timeout=60)
            while out.read_text().count("\n") < 2:
                time.sleep(0.01)
            assert "Another batch" in CliRunner().invoke(main, ARGUMENTS).stderr
        finally:
            process.send_signal(stop)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == status

    server.release()
    result = CliRunner().invoke(main, [*ARGUMENTS, "--json"])
    assert (result.exit_code, json.loads(result.stdout)["skipped"]) == (0, 2)
    assert [record["text"] for record in records("out.jsonl")] == ["SLOW", "B", "C"]
    assert len(server.requests) == 4


def test_a_failed_row_is_reported_safely_and_sets_the_status(server, write_prompts):
    write_prompts({"prompt": "a", "id": 1}, "bad")
    result = CliRunner().invoke(main, ARGUMENTS, color=True)
    assert result.exit_code == 1
    assert "not sent: id." in result.stderr
    assert "1 answered, 1 failed, 0 finished earlier. This run: 18 tokens, $0.0250" in result.stderr
    assert "on line 2:" in result.stderr
    assert "\x1b" not in result.stderr


def test_options_reach_the_server_and_the_schema_checks_the_answer(server, write_prompts, records):
    write_prompts({"n": 12})
    Path("schema.json").write_text('{"type": "integer"}')
    options = ["-m", "r/other", "--template", "{n}", "--schema", "schema.json", "-t", "0"]
    assert CliRunner().invoke(main, [*ARGUMENTS, *options]).exit_code == 0
    body = server.requests[0].body
    assert (body["model"], body["temperature"]) == ("other", 0)
    assert records("out.jsonl")[0]["output"] == 12


def test_the_command_is_told_how_to_read_its_file(server, records):
    Path("in.tsv").write_text('prompt\n"Café\n', encoding="cp1252")
    arguments = ["batch", "in.tsv", "-o", "out.jsonl", "--encoding", "cp1252", "--quoting", "none"]
    assert "not a workbook" in CliRunner().invoke(main, [*arguments, "--sheet", "A"]).stderr
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert records("out.jsonl")[0]["text"] == '"CAFÉ'


def test_a_terminal_shows_progress_with_tokens_and_cost(server, write_prompts):
    termios = pytest.importorskip("termios")
    write_prompts("a", "b")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        subprocess.run(COMMAND, stderr=terminal, check=True)
        shown = b""
        while b"Rows:" not in shown:
            shown += screen.read(4096)
    assert b"2/2" in shown
    assert b"0 failed, 36 tokens, $0.0500]" in shown


def test_a_cut_answer_sets_the_status_for_as_long_as_it_is_in_the_output(server, write_prompts):
    write_prompts("a", "long")
    for _ in range(2):
        result = CliRunner().invoke(main, ARGUMENTS)
        assert (result.exit_code, "--max-tokens" in result.stderr) == (1, True)


@pytest.mark.parametrize("depth", [500, 100_000])
def test_a_deeply_nested_schema_is_one_line(server, write_prompts, depth):
    write_prompts("a")
    Path("deep.json").write_text('{"not":' * depth + "{}" + "}" * depth)
    result = CliRunner().invoke(main, [*ARGUMENTS, "--schema", "deep.json"], catch_exceptions=False)
    assert (result.exit_code, result.stderr.count("\n"), server.requests) == (1, 1, [])


def test_with_no_model_it_chooses_as_ask_does(scripted_server, write_prompts, monkeypatch):
    write_prompts("a")
    monkeypatch.setenv("DEEPSEEK_BASE_URL", scripted_server.url)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "the-deepseek-key")
    result = CliRunner().invoke(main, ARGUMENTS)
    assert (result.exit_code, "DEEPSEEK_API_KEY is set" in result.stderr) == (0, True)


def test_no_model_is_needed_if_every_row_names_one(
    scripted_server, llmbay_home, write_prompts, monkeypatch
):
    # The extra `local`, if it is installed, would offer a model.
    monkeypatch.setattr("llmbay.Kernel", partial(Kernel, disable=["llm_local"]))
    settings = {"openai": {"routes": {"r": {"base_url": f"{scripted_server.url}/v1"}}}}
    (llmbay_home / "settings.yaml").write_text(json.dumps(settings))
    write_prompts({"prompt": "a", "model": "r/m"}, "b")
    assert "-m ROUTE/MODEL" in CliRunner().invoke(main, ARGUMENTS).stderr
    write_prompts({"prompt": "a", "model": "r/m"})
    assert CliRunner().invoke(main, ARGUMENTS).exit_code == 0
