"""How soon a save is live, what watching costs, and how reading and writing grow with the file."""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from llmbay import Kernel
from llmbay_credentials_local import Keys, set_route
from llmbay_settings_file import FILE_NAME, Config


class Observer:
    def __init__(self):
        self.reloaded = threading.Event()

    def llmbay_record(self, record):
        if record.kind == "reload":
            self.reloaded.set()


def show(name, value, unit):
    print(f"{name:<52} {value:9.2f} {unit}", flush=True)


def show_median(name, work, times=7):
    taken = []
    for number in range(times):
        began = time.perf_counter()
        work(number)
        taken.append(time.perf_counter() - began)
    show(name, statistics.median(taken) * 1e3, "ms")


def text(routes, version):
    route = "    r{0}:\n      base_url: https://r{0}.example/v1\n      api_key_env: KEY_{0}\n"
    listed = "".join(map(route.format, range(routes)))
    return f"model: r0/v{version}\nopenai:\n  routes:\n{listed}"


def by_rename(path, content):
    path.with_name("draft").write_text(content)
    path.with_name("draft").replace(path)


def save_to_live(path, observer, when, use=lambda: None):
    for name, save in (("rename", by_rename), ("write in place", Path.write_text)):
        taken = []
        for _ in range(10):
            time.sleep(0.05)
            observer.reloaded.clear()
            began = time.perf_counter()
            save(path, text(1, time.monotonic_ns()))
            while not observer.reloaded.wait(0.001):
                use()
            taken.append((time.perf_counter() - began) * 1e3)
        show(f"save to live, {when}, {name}, median", statistics.median(taken), "ms")
        show(f"save to live, {when}, {name}, worst of 10", max(taken), "ms")


def idle(seconds=5):
    began = time.process_time()
    time.sleep(seconds)
    show("idle CPU", (time.process_time() - began) / seconds * 100, "% of a core")


async def key_lookup(host, source, times=20_000):
    route = host.generation.routes["r0"]
    await host.key(route)
    began = time.process_time()
    for _ in range(times):
        await host.key(route)
    show(f"key lookup, {source}", (time.process_time() - began) / times * 1e6, "µs")


def with_routes(kernel, path, routes):
    def reload(number):
        by_rename(path, text(routes, number))
        kernel.reload()

    def command(number):
        arguments = ["config", "set", "openai.routes.r1.seed", str(number)]
        subprocess.run([sys.executable, "-m", "llmbay", *arguments], check=True)

    config = Config(kernel)
    show_median(f"reload, {routes} routes", reload)
    show_median(f"Config.set, {routes} routes", lambda n: config.set("openai.routes.r1.seed", n))
    show_median(
        f"set_route, {routes} routes", lambda n: set_route("r1", f"http://{n}", "k", kernel=kernel)
    )
    show_median(f"llmbay config set, {routes} routes", command, times=3)


def main(home):
    os.environ["LLMBAY_HOME"] = home
    path, observer = Path(home, FILE_NAME), Observer()
    path.write_text(text(1, 0))
    Path(home, ".env").write_text("KEY_0=a-key\n")
    with Kernel(plugins=[observer]) as kernel:
        save_to_live(path, observer, "in use", lambda: kernel.host.generation)
        time.sleep(65)  # the watcher polls for a minute, and then turns to events
        save_to_live(path, observer, "idle")
        idle()
        asyncio.run(key_lookup(kernel.host, ".env"))
        Keys(kernel).set("KEY_0", "a-key")
        asyncio.run(key_lookup(kernel.host, "credentials.yaml"))
        os.environ["KEY_0"] = "a-key"
        asyncio.run(key_lookup(kernel.host, "environment"))
        for routes in (50, 500):
            with_routes(kernel, path, routes)
        began = time.perf_counter()
    show("close", (time.perf_counter() - began) * 1e3, "ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
