import contextlib
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(llmbay_home):
    """No test sees this machine's settings or keys."""


class Observer:
    def __init__(self):
        self.records = []

    def llmbay_record(self, record):
        self.records.append(record)

    def of(self, kind):
        return [record for record in self.records if record.kind == kind]


@pytest.fixture
def observer():
    return Observer()


@contextlib.contextmanager
def serving(command, is_up, log, seconds):
    """Run `command(port)` on a free port, once `is_up(port)` stops raising."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with log.open("wb") as output:
        process = subprocess.Popen(command(str(port)), stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + seconds
        while True:
            with contextlib.suppress(OSError):
                is_up(port).close()
                break
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"The server did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.05)
        yield port
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def llama_url(tmp_path_factory):
    """llama.cpp serving SmolLM2 as `smol`, with the key `test-key`. The first run installs it."""
    script = Path(__file__).parent / "realserver" / "serve.sh"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with serving(
        lambda port: ["bash", script, port],
        lambda port: direct.open(f"http://127.0.0.1:{port}/health"),
        tmp_path_factory.mktemp("llama") / "log",
        seconds=900,
    ) as port:
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with serving(
        lambda port: ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""],
        lambda port: socket.create_connection(("127.0.0.1", port)),
        tmp_path_factory.mktemp("redis") / "log",
        seconds=30,
    ) as port:
        yield f"redis://127.0.0.1:{port}/0"
