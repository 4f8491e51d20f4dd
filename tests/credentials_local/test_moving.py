"""An endpoint and its key change together, or in the order in which they were saved."""

import asyncio
import gc
import itertools
import multiprocessing
import sys
import threading
import time

import psutil
import pytest

from llmbay import AsyncKernel, Kernel, SettingsError
from llmbay_credentials_local import Keys, set_route
from llmbay_settings_file import Config
from llmbay_testing import ScriptedServer

ROUTE = "model: echo/m\necho:\n  api_key_env: GATEWAY_KEY\n  base_url: https://{}\n"


def test_a_url_saved_after_a_key_never_meets_the_old_key(start, echo, settings, credentials, save):
    save(settings, ROUTE.format("a"))
    save(credentials, "GATEWAY_KEY: old\n")
    kernel = start()
    credentials.write_text("GATEWAY_KEY: new\n")  # in place, which takes longer to be believed
    save(settings, ROUTE.format("b"))
    echo.wait_for_url("https://b")
    assert kernel.complete("?").text == "https://b new"


def test_a_key_saved_after_a_url_never_meets_the_old_url(start, settings, credentials, save):
    save(settings, ROUTE.format("a"))
    save(credentials, "GATEWAY_KEY: old\n")
    kernel = start()
    settings.write_text(ROUTE.format("b"))
    save(credentials, "GATEWAY_KEY: new\n")
    assert kernel.complete("?").text == "https://b new"


def test_routes_set_wins_over_the_old_key_in_the_environment(llmbay, scripted_server, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "old-key")
    with Kernel({"deepseek": {"base_url": scripted_server.url + "/old"}}) as kernel:
        kernel.complete("?", model="deepseek/m")
        arguments = ["deepseek", "--base-url", scripted_server.url + "/new", "--key-stdin"]
        result = llmbay("routes", "set", *arguments, stdin="new-key\n")
        assert (result.exit_code, "new-key" in result.output) == (0, False)
        kernel.complete("?", model="deepseek/m")
    sent = [(request.path[:4], request.key) for request in scripted_server.requests]
    assert sent == [("/old", "old-key"), ("/new", "new-key")]


def test_routes_set_creates_a_route_and_clears_out_keys_replaced_long_ago(llmbay, monkeypatch):
    Keys().set("MINE", "k")
    names = []
    for hours_ago in (9, 8, 0, 0):
        with monkeypatch.context() as patch:
            patch.setattr("time.time", itertools.repeat(time.time() - 3600 * hours_ago).__next__)
            names.append(set_route("my.gw", "https://a", "k", provider="openai"))
    assert {key.name for key in Keys().list()} == {"MINE", *names[1:]}
    assert llmbay("routes", "set", "my.gw", "--base-url", "http://d", "--no-key").exit_code == 0
    assert Config().get("openai.routes.my.gw") == {"base_url": "http://d", "api_key_env": None}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("openai --base-url https://a", "--key-stdin"),
        ("openai --base-url a.example --key-stdin", "Expected a URL"),
        ("openai --base-url https://a?key=1 --key-stdin", "does not belong in the URL"),
        ("absent --base-url https://a --key-stdin", "no route 'absent'"),
        ("deepseek --base-url https://a --key-stdin", "deepseek.seed"),
    ],
)
def test_a_move_that_cannot_go_live_changes_nothing(
    llmbay, settings, credentials, arguments, message
):
    settings.write_text("deepseek: {seed: x}\n")
    result = llmbay("routes", "set", *arguments.split(), stdin="k")
    assert result.exit_code
    assert message in result.stderr
    assert (settings.read_text(), credentials.exists()) == ("deepseek: {seed: x}\n", False)


def operate(urls, settings, flips, live, stop):
    """Move the route between two servers and between paths, with broken edits in between."""
    with Kernel(disable=["settings_file", "credentials_local"]) as kernel:
        for number in itertools.count(1):
            if stop.is_set():
                return
            set_route("deepseek", f"{urls[number % 2]}/{number}", f"key-{number}", kernel=kernel)
            flips.value = number
            # Every third move is overtaken by the next, perhaps before it has been read.
            while number % 3 and live.value < number and not stop.wait(0.001):
                pass
            if number % 10 == 0:
                good = settings.read_text()
                broken = ["", good + "[", good + "  base_ulr: x\n"][number // 10 % 3]
                for text, pause in ((broken, 0.2), (good, 0)):
                    settings.with_name("draft").write_text(text)
                    settings.with_name("draft").replace(settings)
                    time.sleep(pause)


def serve(connection):
    with ScriptedServer() as even, ScriptedServer() as odd:
        chunk = b'{"choices": [{"index": 0, "delta": {"content": "OK"}, "finish_reason": "stop"}]}'
        for server in (even, odd):
            server.sends(b"data: %s\n\ndata: [DONE]\n\n" % chunk)  # one write is cheapest
        connection.send([even.url, odd.url])
        connection.recv()
        connection.send([[(r.path, r.key) for r in server.requests] for server in (even, odd)])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
async def test_5000_requests_while_endpoint_and_key_flip(settings, monkeypatch, caplog):
    forking = multiprocessing.get_context("fork")
    servers, theirs = forking.Pipe()
    forking.Process(target=serve, args=(theirs,), daemon=True).start()
    urls, flips, stop = servers.recv(), forking.Value("i", 0), forking.Event()
    monkeypatch.setenv("DEEPSEEK_API_KEY", "key-0")
    settings.write_text(f"model: deepseek/m\ndeepseek:\n  base_url: {urls[0]}/0\n")
    live = forking.Value("i", 0, lock=False)
    shared = urls, settings, flips, live, stop
    operator = forking.Process(target=operate, args=shared, daemon=True)
    operator.start()

    async def ask(times):
        for _ in range(times):
            assert (await kernel.complete("?")).failed_attempts == ()
            live.value = int(kernel.host.generation.routes["deepseek"].base_url.split("/")[-1])

    async def hundreds_of_requests(count):
        await asyncio.gather(*(ask(2 * count) for _ in range(50)))

    def held():
        caplog.clear()
        gc.collect()
        return threading.active_count(), psutil.Process().num_fds(), sys.getallocatedblocks()

    async with AsyncKernel() as kernel:
        unconnected = held()[1]
        await hundreds_of_requests(10)
        threads, descriptors, blocks = held()
        await hundreds_of_requests(40)
        while flips.value < 80 and operator.is_alive():
            await hundreds_of_requests(1)
        assert "last good value stays" in caplog.text
        later = held()
    stop.set()
    operator.join()
    servers.send("report")
    seen = servers.recv()

    assert operator.exitcode == 0
    assert sum(map(len, seen)) >= 5000
    for side, requests in enumerate(seen):
        moves = {(int(path.split("/")[1]), key) for path, key in requests}
        assert len(moves) > 20
        assert [move for move in moves if move[1] != f"key-{move[0]}" or move[0] % 2 != side] == []
    assert later[0] <= threads
    assert later[1] <= unconnected + 2 * 50 + 10  # a full pool for each server, and the watcher
    new_connections = max(0, later[1] - descriptors)
    one_for_each_later_request = sum(map(len, seen)) - 1000
    assert later[2] - blocks < one_for_each_later_request + 100 * new_connections


def test_a_check_under_the_lock_can_stop_a_move_before_its_key_is_stored(llmbay_home):
    def refuse():
        raise SettingsError("Too late.")

    with pytest.raises(SettingsError, match="Too late"):
        set_route("late", "http://127.0.0.1:1", "a-key", provider="openai", before_saving=refuse)
    assert not [*llmbay_home.glob("*.yaml")]
