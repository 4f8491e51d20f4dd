import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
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


class PostgresServer:
    """A real server on loopback, with its data in `folder`."""

    password = "hush-hush"

    def __init__(self, folder):
        self._folder, self._databases = folder, 0
        on_path = shutil.which("initdb")
        found = [Path(on_path)] if on_path else Path("/usr/lib/postgresql").glob("*/bin/initdb")
        self._programs = max(found).parent
        self._user = "nobody" if os.geteuid() == 0 else None  # Postgres refuses to run as root
        if self._user:
            shutil.chown(folder, self._user)
        (folder / "password").write_text(self.password)
        (folder / "password").chmod(0o644)
        access = ["--username=tester", "--pwfile=password", "--auth=scram-sha-256"]
        self._run("initdb", *access, "--encoding=UTF8", "--no-locale", "--no-sync")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k ''"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def stop(self):
        """As in a crash: no client is told, and nothing is flushed."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def restart(self):
        self.stop()
        self.start()

    def new_database(self):
        import psycopg

        self._databases += 1
        url = f"postgresql://tester:{self.password}@127.0.0.1:{self.port}"
        with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE test{self._databases}")
        return f"{url}/test{self._databases}"

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True)


@pytest.fixture(scope="session")
def postgres():
    # Not in pytest's own folder, which another user cannot enter.
    with tempfile.TemporaryDirectory(prefix="llmbay-postgres-") as folder:
        server = PostgresServer(Path(folder))
        server.start()
        yield server
        server.stop()


@pytest.fixture
def postgres_url(postgres):
    """An empty database."""
    return postgres.new_database()


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def database_url(request):
    """Runs a test on each store: None for SQLite, and then the URL of an empty database."""
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else None
