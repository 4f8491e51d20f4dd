"""`llmbay serve` as a process."""

import contextlib
import json
import re
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from gateway_fixtures import KEY, Address, question, routes
from llmbay import Kernel
from llmbay_credentials_local import set_route
from llmbay_llm_usage import totals
from llmbay_testing import ScriptedServer

pytestmark = pytest.mark.gateway


def is_listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextlib.contextmanager
def serving(log, *options, program=("-m", "llmbay_cli")):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, *program, "serve", "--port", str(port), *options]
    with log.open("w") as output:
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)
    try:
        wait_until(lambda: is_listening(port) or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield process, Address(port)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                member.kill()
        process.wait()


@pytest.fixture
def log(tmp_path, llmbay_home, upstream, monkeypatch):
    monkeypatch.setenv("PROVIDER_KEY", "sk-provider-secret")
    (llmbay_home / "settings.yaml").write_text(json.dumps(routes(upstream.url)))
    return tmp_path / "log"


def test_the_first_start_makes_a_key_and_listens_on_loopback(log):
    with serving(log) as (process, gateway):
        [key] = re.findall(r"sk-llmbay-\S+", log.read_text())
        listening = [c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        assert gateway.send("chat", question("chat"), key=None).status == 401
    with serving(log) as (_, gateway):
        assert gateway.send("chat", question("chat"), key).status == 200
        assert key not in log.read_text()


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_lets_a_stream_finish_and_be_counted(log, upstream, monkeypatch, workers):
    monkeypatch.setenv("LLMBAY_SERVE_KEY", KEY)
    upstream.answers("Li", "ma", hold_after=1)
    with serving(log, "--workers", workers) as (process, gateway):
        connection = gateway.open("chat", question("chat", stream=True))
        response = connection.getresponse()

        process.send_signal(signal.SIGTERM)
        if workers == "1":  # With more, their parent holds the socket to the end.
            wait_until(lambda: not is_listening(gateway.port))
        with pytest.raises(psutil.TimeoutExpired):
            process.wait(1)
        upstream.release()

        rest = response.read()
        connection.close()
        process.wait(30)
    assert b'"ma"' in rest
    assert rest.endswith(b"[DONE]\n\n")
    with Kernel() as kernel:
        assert totals(kernel)[0].output_tokens == 7


def test_endpoint_and_key_move_under_load_on_two_workers(log, monkeypatch):
    monkeypatch.setenv("LLMBAY_SERVE_KEY", KEY)
    stop, answers = threading.Event(), []

    def keep_asking(gateway):
        while not stop.is_set():
            with gateway.openai() as client:  # A new connection may reach the other worker.
                for _ in range(5):
                    chunks = client.chat.completions.create(**question("chat"), stream=True)
                    answers.append("".join(c.choices[0].delta.content or "" for c in chunks))

    def move_to(server, key):
        with Kernel() as kernel:
            set_route("chat", base_url=server.url, key=key, kernel=kernel)

    monkeypatch.delenv("PROVIDER_KEY")
    with ScriptedServer() as old, ScriptedServer() as new:
        old.answers("o", "ld", gap=0.01)
        new.answers("n", "ew", gap=0.01)
        move_to(old, "old-key")
        with serving(log, "--workers", "2") as (_, gateway), ThreadPoolExecutor() as pool:
            callers = [pool.submit(keep_asking, gateway) for _ in range(6)]
            try:
                old.wait_for_requests(60, timeout=60)
                move_to(new, "new-key")
                wait_until(lambda: answers[-60:] == ["new"] * 60)
            finally:
                stop.set()
            for caller in callers:
                caller.result()

    assert set(answers) == {"old", "new"}
    assert {request.key for request in old.requests} == {"old-key"}
    assert {request.key for request in new.requests} == {"new-key"}


def test_a_shells_low_limit_on_open_files_does_not_limit_the_streams(log):
    usual, allowed = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, allowed))
    try:
        with serving(log) as (process, _):
            assert process.rlimit(resource.RLIMIT_NOFILE)[0] == min(allowed, 65_536)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (usual, allowed))


def test_a_connection_that_sends_no_whole_head_is_closed(log, upstream, monkeypatch):
    monkeypatch.setenv("LLMBAY_SERVE_KEY", KEY)
    upstream.answers("Li", "ma", hold_after=1)
    impatient = "import llmbay_cli, llmbay_serve_cli as s; s._LONGEST_IDLE = 1; llmbay_cli.main()"

    with serving(log, program=("-c", impatient)) as (_, gateway):
        answer = gateway.open("chat", question("chat", stream=True)).getresponse()
        used = gateway.open("/health")
        used.getresponse().read()
        silent, stalled = (socket.create_connection(("127.0.0.1", gateway.port)) for _ in range(2))
        for connection in (used.sock, stalled):
            connection.sendall(b"POST /v1/messages HTTP/1.1\r\nhost: h\r\n")

        for connection in (used.sock, silent, stalled):
            with connection:
                connection.settimeout(20)
                assert connection.recv(1) == b""
        upstream.release()
        assert answer.read().endswith(b"[DONE]\n\n")
