import contextlib
import socket
import subprocess

import pytest


@contextlib.contextmanager
def running_redis(*options, port=None):
    """A redis-server of our own on loopback, which stores nothing on disk. Yields its port."""
    if port is None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not any("Ready to accept connections" in line for line in server.stdout):
                raise RuntimeError(f"redis-server did not start on port {port}.")
            yield port
        finally:
            server.kill()


@pytest.fixture(scope="session")
def redis_url():
    with running_redis() as port:
        yield f"redis://127.0.0.1:{port}"
