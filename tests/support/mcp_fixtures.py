"""Start the server of mcp_server.py, and call its tools."""

import contextlib
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

from llmbay import Kernel
from llmbay_mcp import MCP, tools

SERVER = str(Path(__file__).with_name("mcp_server.py"))


def stdio(*arguments, **fields):
    return {"command": sys.executable, "args": [SERVER, *arguments], **fields}


def section(**servers):
    return {"mcp": {"servers": servers}}


def kernel_with(**servers):
    return Kernel(section(**servers), [MCP], discover=False)


def change(kernel, **servers):
    kernel.host.source("test", 1).publish(section(**servers))


class Tools:
    """`Tools(kernel).add(a=1)` is the text of that tool's result."""

    def __init__(self, kernel, server="main"):
        self.kernel = kernel
        self.functions = {tool.name: tool.function for tool in tools(kernel, server)}

    def content(self, tool, /, **arguments):
        return self.kernel.run(self.functions[tool](**arguments))

    def __getattr__(self, tool):
        def text(**arguments):
            [part] = self.content(tool, **arguments)
            return part.text

        return text


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.01)


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def http_server(mode, port=None):
    port = port or free_port()

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, SERVER, mode, str(port)]) as process:
        try:
            wait_until(is_up)
            yield f"http://127.0.0.1:{port}/{'sse' if mode == 'sse' else 'mcp'}"
        finally:
            process.kill()
