import json
import os
import pty
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from llmbay_testing import Answer

PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
KEYLESS = """
from llmbay import Finish, Route, TextDelta
def llmbay_routes():
    return [Route("aaa", suggested_model="tiny")]
async def llmbay_stream():
    yield TextDelta("From the keyless route.")
    yield Finish()
"""


def sent(server):
    return server.requests[-1].body["messages"]


def test_the_answer_alone_goes_to_stdout(llmbay, server):
    server.answers("Li", "ma", reasoning="Peru...")
    result = llmbay("ask", "Capital", "of Peru?", "-s", "Be brief.", "--max-tokens", 50, "-t", 0)

    assert (result.exit_code, result.stdout, result.stderr) == (0, "Lima\n", "")
    assert [message["content"] for message in sent(server)] == ["Be brief.", "Capital of Peru?"]
    assert server.requests[0].body.items() >= {"max_tokens": 50, "temperature": 0}.items()


def test_json_has_the_whole_reply(llmbay, server):
    server.answers("Lima", reasoning="Peru...")
    reply = json.loads(llmbay("ask", "Hi", "-m", "house/other", "--json").stdout)

    assert (reply["text"], reply["reasoning"], reply["model"]) == ("Lima", "Peru...", "house/other")
    assert (reply["finish_reason"], reply["usage"]["output_tokens"]) == ("stop", 7)


@pytest.mark.parametrize("options", [[], ["--json"], ["--schema", json.dumps(CITY)]])
@pytest.mark.parametrize(
    "how",
    [{"finish": "length"}, {"finish": "content_filter"}, {"finish": "refusal"}, {"cut_after": 1}],
    ids=str,
)
def test_an_answer_that_is_not_whole_is_a_failure(llmbay, server, how, options):
    server.answers('{"city": "Lima"}', " ", **how)
    result = llmbay("ask", "Hi", *options)

    assert result.exit_code == 1
    assert result.stderr.startswith("Error: ")
    assert result.stderr.count("\n") == 1


def test_what_arrived_before_a_cut_is_kept(llmbay, server):
    server.answers("Li", "ma", cut_after=1)
    assert llmbay("ask", "Hi").stdout == "Li\n"


def test_a_servers_message_is_one_harmless_line(llmbay, server):
    server.fails(401, "Bad key.\n\x1b]0;title\x07Sorry")
    result = llmbay("ask", "Hi", color=True)

    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.endswith("[auth]\n")
    assert result.stderr.strip().isprintable()


def test_piped_text_goes_before_the_prompt(llmbay, server):
    llmbay("ask", "Summarise.", input="\ufeffAño uno".encode())
    assert sent(server)[0]["content"] == "Año uno\n\nSummarise."
    llmbay("ask", input="Just this")
    assert sent(server)[0]["content"] == "Just this"


def test_attachments_are_told_apart_by_content(llmbay, server):
    files = {"photo.dat": PNG, "paper": b"%PDF-1.7", "notes.md": b"A PDF starts with %PDF-"}
    for name, content in files.items():
        Path(name).write_bytes(content)
    llmbay("ask", "Compare.", *(f"--attach={name}" for name in files))

    image, document, text = sent(server)[0]["content"]
    assert image["image_url"]["url"].startswith("data:image/png;base64,")
    assert document["file"]["filename"] == "paper"
    assert text["text"] == '<file name="notes.md">\nA PDF starts with %PDF-\n</file>\n\nCompare.'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_schema_gives_checked_json(llmbay, server, encoding):
    Path("city.json").write_text(json.dumps(CITY), encoding)
    server.answers('```json\n{"city": "Lima"}\n```')
    assert json.loads(llmbay("ask", "Hi", "--schema", "city.json").stdout) == {"city": "Lima"}


def test_output_that_does_not_fit_the_schema_is_not_printed(llmbay, server):
    server.answers('{"town": "Lima"}')
    result = llmbay("ask", "Hi", "--schema", json.dumps(CITY))
    assert (result.exit_code, result.stdout) == (1, "")


def test_an_empty_schema_still_asks_for_json(llmbay, server):
    server.answers("[1]")
    assert json.loads(llmbay("ask", "Hi", "--schema", "{}").stdout) == [1]


@pytest.mark.parametrize(
    ("arguments", "piped", "complaint"),
    [
        ([], b" \n", "nothing to ask"),
        (["Hi"], "Año".encode("cp1252"), "not UTF-8"),
        (["Hi"], PNG, "--attach"),
        (["Hi", "-a", "absent.png"], b"", "Cannot read absent.png"),
        (["Hi", "-a", "."], b"", "Cannot read ."),
        (["Hi", "-a", "/dev/zero"], b"", "over 64 MiB"),
        (["Hi", "--schema", "{oops"], b"", "not valid JSON"),
        (["Hi", "--schema", '{"$ref": "#/gone"}'], b"", "points at nothing"),
        (["Hi", "-m", "hous/7b"], b"", "Did you mean 'house'"),
        (["Hi", "-m", ""], b"", "route/model-id"),
        (["Hi", "--reasoning-effort", "lots"], b"", "reasoning_effort"),
    ],
)
def test_bad_input_is_explained_and_nothing_is_sent(llmbay, server, arguments, piped, complaint):
    result = llmbay("ask", *arguments, input=piped)
    assert result.exit_code
    assert complaint in result.stderr
    assert not server.requests


def test_with_no_model_a_key_beats_a_keyless_route(llmbay, scripted_server, install, monkeypatch):
    install("keyless", KEYLESS, "llmbay")
    result = llmbay("ask", "Hi")
    assert result.stdout == "From the keyless route.\n"
    assert "aaa/tiny: it needs no key" in result.stderr

    monkeypatch.setenv("DEEPSEEK_BASE_URL", scripted_server.url)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "the-deepseek-key")
    result = llmbay("ask", "Hi")
    assert result.stdout == "A scripted answer.\n"
    assert (
        f"deepseek/{scripted_server.requests[0].body['model']}: DEEPSEEK_API_KEY" in result.stderr
    )


def test_a_gemini_key_that_other_tools_use_does_not_change_the_model(
    llmbay, scripted_server, monkeypatch
):
    for vendor in ("GEMINI", "OPENAI"):
        monkeypatch.setenv(f"{vendor}_BASE_URL", scripted_server.url)
        monkeypatch.setenv(f"{vendor}_API_KEY", "a-key")
    assert "so using openai/" in llmbay("ask", "Hi").stderr


def test_with_no_model_and_no_key_it_says_what_to_do(llmbay):
    if "local" in json.loads(llmbay("status", "--json").stdout)["routes"]:
        pytest.skip("the extra `local` is installed, so there is a model")
    result = llmbay("ask", "Hi")
    assert result.exit_code == 1
    for advice in ("-m ROUTE/MODEL", "OPENAI_API_KEY", 'pip install ".[local]"'):
        assert advice in result.stderr


def test_a_pipe_gets_exact_text_and_a_terminal_gets_safe_text(llmbay, server, spawn):
    server.answers("a\x1b", "[2Jb\r\n")
    assert llmbay("ask", "Hi").stdout_bytes == b"a\x1b[2Jb\r\n"

    screen, terminal = pty.openpty()
    assert spawn("ask", "Hi", stdin=terminal, stdout=terminal).wait() == 0
    assert os.read(screen, 100) == b"a\\x1b[2Jb\r\n"
    os.close(screen)
    os.close(terminal)


def test_it_streams_and_ctrl_c_ends_it_quietly(server, spawn):
    server.answers("Li", "ma", hold_after=1)
    process = spawn("ask", "Hi")
    assert process.stdout.read(2) == b"Li"
    process.send_signal(signal.SIGINT)

    assert (process.wait(), process.stderr.read()) == (130, b"")
    server.wait_for_abandoned()


def test_a_closed_pipe_ends_it_quietly(server, spawn):
    server.answers("Li", "ma", hold_after=1)
    process = spawn("ask", "Hi")
    process.stdout.read(2)
    process.stdout.close()
    server.release()

    assert (process.wait(), process.stderr.read()) == (1, b"")


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="only Linux says who holds a pipe")
def test_a_silent_stdin_is_given_up_only_if_the_launcher_holds_it(server, spawn):
    server.responds(lambda request: _echo(request.body["messages"][0]["content"]))
    impatient = "import llmbay_cli as cli; cli._stdin.PATIENCE = 0.3; cli.main()"
    spawn, pipe = partial(spawn, program=[sys.executable, "-c", impatient]), subprocess.PIPE
    with subprocess.Popen(["cat"], stdin=pipe, stdout=pipe) as slow_writer:
        # Together, because each has to sit out the same wait.
        told_to_wait = spawn("ask", "-", "Told", stdin=pipe)
        pipeline = spawn("ask", "Piped", stdin=slow_writer.stdout)
        forgotten = spawn("ask", "Forgotten", stdin=pipe)
        too_late = spawn("ask", "Hold on", stdin=pipe)

        assert (forgotten.wait(), forgotten.stdout.read()) == (0, b"Forgotten\n")
        assert b"Nothing came on stdin" in forgotten.stderr.read()
        assert b"Waiting for piped input" in pipeline.stderr.readline()
        slow_writer.stdin.write(b"slow")
    assert pipeline.stdout.read() == b"slow\n\nPiped\n"
    assert told_to_wait.communicate(b"slow")[0] == b"slow\n\nTold\n"

    server.wait_for_requests(4)
    too_late.stdin.write(b"slow")
    too_late.stdin.flush()
    server.release()
    assert too_late.wait() == 1
    assert b"too late" in too_late.stderr.read()


def _echo(prompt):
    return Answer([prompt], hold_after=0 if prompt == "Hold on" else None)


@pytest.mark.real_model
def test_a_real_model_answers_and_passes_the_check(llmbay, llama_url, save_settings, monkeypatch):
    route = {"base_url": llama_url + "/v1", "api_key_env": "LLAMA_KEY", "temperature": 0}
    save_settings(model="llama/smol", openai={"routes": {"llama": route}})
    monkeypatch.setenv("LLAMA_KEY", "test-key")
    result = llmbay("ask", "What is the capital of France?")
    assert (result.exit_code, "Paris" in result.stdout) == (0, True)
    assert llmbay("status", "--check").exit_code == 0

    monkeypatch.setenv("LLAMA_KEY", "wrong-key")
    checks = json.loads(llmbay("status", "--check", "--json").stdout)["checks"]
    assert checks["llama"]["code"] == "auth"
