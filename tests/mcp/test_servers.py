"""Starting, changing and losing servers."""

import json
import os
import signal
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from llmbay import Kernel, LLMError, ToolError
from llmbay_mcp import tools
from mcp_fixtures import (
    Tools,
    change,
    free_port,
    http_server,
    is_gone,
    kernel_with,
    section,
    stdio,
    wait_until,
)

pytestmark = pytest.mark.mcp
SECRET = "s3cret-of-the-server"


def failure_of(server):
    with kernel_with(main=server) as kernel, pytest.raises(LLMError) as caught:
        tools(kernel, "main")
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return caught.value


@pytest.fixture(scope="module")
def url():
    with http_server("streamable-http") as url:
        yield url


def test_a_server_gets_its_own_variables_and_none_of_the_programs_keys(monkeypatch, llmbay_home):
    for name in ("OPENAI_API_KEY", "HOUSE_A", "LENT"):
        monkeypatch.setenv(name, f"value of {name}")
    env = {"TOKEN": "${LENT}", "OTHER": "$${HOUSE_A}", "DEBUG": True, "PORT": 80}
    (llmbay_home / "settings.yaml").write_text(json.dumps(section(main=stdio(env=env, cwd="work"))))
    (llmbay_home / "work").mkdir()
    with Kernel() as kernel:
        main = Tools(kernel)
        seen = json.loads(main.environment())
        main.write(path="relative")
    assert (llmbay_home / "work" / "relative").exists()
    assert [seen[name] for name in env] == ["value of LENT", "${HOUSE_A}", "true", "80"]
    assert [name for name, value in seen.items() if "value of" in value] == ["TOKEN"]
    assert seen["PATH"] == os.environ["PATH"]


def test_every_page_is_listed_and_an_unusable_tool_spoils_no_other(caplog):
    with kernel_with(main=stdio("paged")) as kernel:
        assert [tool.name for tool in tools(kernel, "main")] == ["page.0", "page.2", "page.3"]
    assert "page.1" in caplog.text


def test_a_list_without_end_is_refused():
    assert "does not end" in str(failure_of(stdio("endless")))


def test_tools_of_one_name_are_told_apart_by_their_servers(url):
    servers = {name: {"url": url, "headers": {"x-who": name}} for name in ("a", "b")}
    with kernel_with(**servers) as kernel:
        listed = {tool.name: tool.function for tool in tools(kernel, "a", "b")}
        for name in servers:
            assert kernel.run(listed[f"{name}_header"](name="x-who"))[0].text == name


def test_a_call_ends_where_it_began_and_the_next_follows_the_settings(tmp_path):
    with kernel_with(main=stdio()) as kernel, ThreadPoolExecutor() as pool:
        main = Tools(kernel)
        old = main.pid()
        change(kernel, main={"timeout": 100})
        assert main.pid() == old
        held = pool.submit(main.hold, folder=str(tmp_path))
        wait_until((tmp_path / "began").exists)
        change(kernel, main={"env": {"ADD_WRITES": "yes"}})
        assert main.pid() != old
        (tmp_path / "release").touch()
        assert held.result() == old
        wait_until(lambda: is_gone(old))
        # It was handed out as a tool that nobody need be asked about.
        with pytest.raises(ToolError, match="as a read-only one"):
            main.add(a=1)
        assert Tools(kernel).add(a=1) == "2"


def test_a_server_that_leaves_the_settings_is_stopped():
    with kernel_with() as kernel:
        source = kernel.host.source("test", 1)
        source.publish(section(main=stdio()))
        main = Tools(kernel)
        pid = main.pid()
        source.clear()
        wait_until(lambda: is_gone(pid))
        with pytest.raises(ToolError, match="not run"):
            main.pid()


def test_a_server_that_dies_is_an_error_once_and_is_started_again(tmp_path, caplog):
    with kernel_with(main=stdio(env={"TOKEN": SECRET})) as kernel:
        main = Tools(kernel)
        with pytest.raises(ToolError, match="may or may not") as caught:
            main.die(path=str(tmp_path / "runs"))
        second = main.pid()
        assert (tmp_path / "runs").read_text() == "x"
        assert "Out of memory" not in str(caught.value)
        assert "Out of memory with [key]\n[exit status 3]" in caplog.text

        os.kill(int(second), signal.SIGKILL)
        wait_until(lambda: "'main' exited" in caplog.text)
        assert main.pid() != second
        with pytest.raises(ToolError, match=r"Bad token \[key\]"):
            main.fail(message=f"Bad token {SECRET}")


def test_a_slow_call_keeps_its_server_and_a_frozen_server_is_replaced(tmp_path):
    with kernel_with(main=stdio(timeout=1)) as kernel:
        main = Tools(kernel)
        first = main.pid()
        with pytest.raises(TimeoutError, match="no result within 1 s"):
            main.hold(folder=str(tmp_path))
        assert main.pid() == first
        with pytest.raises(ToolError, match="no result within 1 s"):
            main.freeze()
        assert main.pid() != first
        assert is_gone(first)


@pytest.mark.parametrize(
    ("server", "said"),
    [
        ({"command": "no-such-program --flag"}, "No such file or directory. Put its arguments"),
        (stdio(cwd="no-such-folder"), "no-such-folder"),
        (
            {"command": "sh", "args": ["-c", "echo Bad $A >&2; exit 4"], "env": {"A": SECRET}},
            "Bad [key]\n[exit status 4]",
        ),
    ],
)
def test_a_server_that_cannot_start_says_why(server, said):
    assert said in str(failure_of(server))


@pytest.mark.parametrize(
    "argument",
    [SECRET, f"--key={SECRET}", f"Authorization: Bearer {SECRET}", f"db://me:{SECRET}@host/app"],
)
def test_a_secret_in_an_argument_is_hidden_and_names_of_files_are_not(argument, tmp_path):
    (tmp_path / "said").write_text(f"Bad {SECRET} for --verbose gone.py in {tmp_path}")
    args = ["-c", 'cat "$0/said" >&2', str(tmp_path), "--verbose", "gone.py", argument]
    said = str(failure_of({"command": "sh", "args": args}))
    assert f"Bad [key] for --verbose gone.py in {tmp_path}" in said


def test_a_server_that_never_answers_is_given_up_and_stopped(tmp_path):
    script = f"echo $$ > {tmp_path}/pid; exec sleep 600"
    assert (
        failure_of({"command": "sh", "args": ["-c", script], "start_timeout": 1}).code == "timeout"
    )
    assert is_gone((tmp_path / "pid").read_text())


def test_why_a_restart_failed_is_for_the_program_and_not_the_model(url, caplog):
    with kernel_with() as kernel:
        change(kernel, main={"url": url})
        main = Tools(kernel)
        change(kernel, main={"command": sys.executable, "args": ["-c", "exit('Private')"]})
        with pytest.raises(ToolError) as caught:
            main.pid()
    assert "Private" not in "".join(traceback.format_exception(caught.value))
    assert "Private" in caplog.text


def test_a_failure_over_http_names_its_cause_and_no_secret(url):
    refused = {"url": f"{url}?key={SECRET}", "headers": {"Authorization": f"Bearer wrong{SECRET}"}}
    assert "HTTP 401" in str(failure_of(refused))
    assert "HTTP 401" in str(failure_of(refused | {"type": "sse"}))
    assert "HTTP 404" in str(failure_of({"url": f"{url}/elsewhere"}))
    assert failure_of({"url": f"http://127.0.0.1:{free_port()}/{SECRET}"}).code == "connection"


def test_headers_do_not_follow_a_url_that_another_layer_moves(url, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")  # not for loopback
    with kernel_with(main={"url": url, "headers": {"X-Key": SECRET}}) as kernel:
        main = Tools(kernel)
        assert main.header(name="x-key") == SECRET
        change(kernel, main={"url": url.replace("127.0.0.1", "localhost")})
        assert main.header(name="x-key") == "absent"


def test_a_remote_server_may_restart_between_calls_or_die_in_one(tmp_path):
    port, runs = free_port(), tmp_path / "runs"
    with kernel_with(main={"url": f"http://127.0.0.1:{port}/mcp"}) as kernel:
        with http_server("sessions", port):
            main = Tools(kernel)
        with http_server("sessions", port):
            assert main.write(path=str(runs)) == "Written."
            with pytest.raises(ToolError, match="may or may not"):
                main.die(path=str(runs))
        with pytest.raises(ToolError, match="not available"):
            main.pid()
    assert runs.read_text() == "xx"
