"""Time the llmbay command from start to exit, against a scripted server."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from llmbay_testing import ScriptedServer

LLMBAY = str(Path(sys.executable).with_name("llmbay"))
RUNS = 3


def measure(name, *command, piped=b""):
    def once():
        began = time.perf_counter()
        subprocess.run(command, input=piped, capture_output=True, check=True)
        return time.perf_counter() - began

    print(f"{name:34}{min(once() for _ in range(RUNS)) * 1000:7.0f} ms", flush=True)


def save_settings(url, count):
    routes = {f"r{n}": {"base_url": url, "models": {"m": {}}} for n in range(count)}
    settings = {"model": "r0/m", "openai": {"routes": routes}}
    Path("settings.yaml").write_text(json.dumps(settings))


def save_large_settings(url, endpoints, tenants):
    """As people write YAML, since a parser may have a quicker way with JSON."""
    lines = ["model: house/m", "openai:", "  routes:", "    house:", "      endpoints:"]
    lines += [f"        - base_url: {url}/{number}/v1" for number in range(endpoints)]
    lines += ["limits:", "  tenants:"]
    lines += [f"    tenant-{number}: {{concurrency: 4}}" for number in range(tenants)]
    lines += ["usage:", "  caps:"]
    lines += [f"    tenant-{number}: {{per_day: 5}}" for number in range(tenants)]
    Path("settings.yaml").write_text("\n".join(lines))


def main():
    for name in [name for name in os.environ if name.upper().endswith(("_API_KEY", "_PROXY"))]:
        del os.environ[name]  # --check would try every route that has a key
    os.environ["LLMBAY_HOME"] = os.getcwd()
    os.environ["PYTHON_KEYRING_BACKEND"] = "keyring.backends.null.Keyring"
    measure("python alone", sys.executable, "-c", "")
    measure("--help", LLMBAY, "--help")
    measure("demo", LLMBAY, "demo")
    with ScriptedServer() as server:
        for routes in (50, 500):
            save_settings(server.url, routes)
            measure(f"status, {routes} routes", LLMBAY, "status")
            measure(f"status --check, {routes} routes", LLMBAY, "status", "--check")
        for endpoints, tenants in ((50, 1), (500, 1), (1, 1000), (1, 10_000)):
            save_large_settings(server.url, endpoints, tenants)
            measure(f"ask, {endpoints} endpoints, {tenants} tenants", LLMBAY, "ask", "Hi")
        save_settings(server.url, 1)
        measure("ask", LLMBAY, "ask", "Hi")
        for megabytes in (2, 20):
            text = b"A line.\n" * (megabytes * 125_000)
            measure(f"ask, {megabytes} MB piped in", LLMBAY, "ask", "Hi", piped=text)
        for deltas in (2_000, 20_000):
            server.answers(*["word "] * deltas)
            measure(f"ask, {deltas} deltas", LLMBAY, "ask", "Hi")
            measure(f"ask --json, {deltas} deltas", LLMBAY, "ask", "--json", "Hi")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, contextlib.chdir(home):
        main()
