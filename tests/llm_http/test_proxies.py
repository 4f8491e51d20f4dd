"""Which way a request goes, and who sees the key and the proxy's password."""

import asyncio
import base64
import contextlib
import logging
import pickle
import socket
import threading
import traceback

import aiohappyeyeballs
import pytest
from click.testing import CliRunner

from llmbay import Kernel, LLMError, SettingsError
from llmbay_cli import main
from llmbay_testing import ScriptedServer

KEY = "sk-live/0123456789"
PASSWORD, WRITTEN = "hunter2/p@ss", "hunter2%2Fp%40ss"
LOGIN = base64.b64encode(f"me:{PASSWORD}".encode()).decode()


def with_login(url):
    return url.replace("//", f"//me:{WRITTEN}@")


def ask(kernel):
    return kernel.complete("Hi", model="chat/m").text


@pytest.fixture
def proxy():
    """For a plain route, a proxy looks like any server. This one gives the answers itself."""
    with ScriptedServer() as proxy:
        yield proxy


@pytest.fixture
def tunnel():
    """Starts a proxy that tunnels one connection to `server`. Gives its URL and what it read."""
    log = []

    def pipe(source, sink):
        with contextlib.suppress(OSError), source:
            while data := source.recv(65536):
                sink.sendall(data)

    def serve(port):
        with contextlib.suppress(OSError):
            client, _ = listener.accept()
            log.append(client.recv(65536).decode())
            upstream = socket.create_connection(("127.0.0.1", port))
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=pipe, args=(upstream, client), daemon=True).start()
            pipe(client, upstream)

    def start(server):
        port = int(server.url.rpartition(":")[2])
        threading.Thread(target=serve, args=(port,), daemon=True).start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}", log

    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield start


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("127.0.0.1", "example.com, 127.0.0.1", True),
        ("127.0.0.1", "10.0.0.0/8 127.0.0.0/8", True),
        ("127.0.0.1", "127.0.0.9/24", True),
        ("127.0.0.1", "127.1.0.0/16,::/0,,127.0.0.0/99,0.1", False),
        ("127.0.0.1", "127.0.0.1:PORT", True),
        ("127.0.0.1", "127.0.0.1:1", False),
        ("127.0.0.1", "http://127.0.0.1:PORT/", True),
        ("127.0.0.1", "example.com,*", True),
        ("127.0.0.1", "10.*,127.*", True),
        ("127.0.0.1", "127.0.*.*:PORT", True),
        ("127.0.0.1", "12.*,127.1.*", False),
        ("127.0.0.1", '"example.com,127.0.0.1"', True),
        ("127.0.0.1", "'127.0.0.0/8', 'example.com'", True),
        ("llm-2.corp.test", "localhost|llm-*.corp.test", True),
        ("127.corp.test", "127.*", False),
        ("[::1]", "::1", True),
        ("[::1]", "[0:0::1]:PORT", True),
        ("[::1]", "[::1]:1", False),
        ("[::1]", "::/64", True),
        ("[::1]", "fd00::/8,0.0.0.0/0", False),
        ("llm.corp.test", "CORP.test", True),
        ("llm.corp.test", ".corp.test", True),
        ("llm.corp.test.", "*.corp.test:PORT", True),
        ("llm.corp.test", "orp.test,corp.test:1,127.0.0.0/8,.", False),
    ],
)
def test_no_proxy(connect, server, proxy, monkeypatch, host, no_proxy, direct):
    port = server.url.rpartition(":")[2]
    look_up, start = socket.getaddrinfo, aiohappyeyeballs.start_connection

    def on_loopback(_, port, *arguments, **options):
        return look_up("127.0.0.1", port, type=socket.SOCK_STREAM)

    def start_on_loopback(addr_infos, **options):
        return start(on_loopback(*addr_infos[0][4]), **options)

    # Whatever the host, a connection arrives at one of the test's own servers.
    monkeypatch.setattr(socket, "getaddrinfo", on_loopback)
    monkeypatch.setattr(aiohappyeyeballs, "start_connection", start_on_loopback)
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", no_proxy.replace("PORT", port))
    # On asyncio's own loop, since uvloop would ask the real resolver.
    asyncio.run(connect(base_url=f"http://{host}:{port}").aio.complete("Hi", model="chat/m"))
    assert (len(server.requests), len(proxy.requests)) == (direct, not direct)


def test_a_routes_proxy_wins_over_the_environment(connect, server, proxy, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", proxy.url.removeprefix("http://"))
    ask(connect(proxy="direct"))
    assert (len(server.requests), len(proxy.requests)) == (1, 0)
    ask(connect())
    monkeypatch.setenv("NO_PROXY", "*")
    ask(connect(proxy=with_login(proxy.url)))
    assert [r.headers.get("proxy-authorization") for r in proxy.requests] == [
        None,
        f"Basic {LOGIN}",
    ]
    assert proxy.requests[1].path == f"{server.url}/chat/completions"


def test_a_stream_finishes_through_the_proxy_where_it_began(connect, server, proxy):
    kernel = connect(proxy=proxy.url)
    proxy.answers("Li", "ma", hold_after=1)
    server.answers("Quito")
    with kernel.stream("Hi", model="chat/m") as stream:
        pieces = stream.text()
        assert next(pieces) == "Li"
        changed = {"openai": {"routes": {"chat": {"proxy": "direct"}}}}
        kernel.host.source("test", 1).publish(changed)
        assert ask(kernel) == "Quito"
        proxy.release()
        assert list(pieces) == ["ma"]


@pytest.mark.parametrize("on_the_route", [True, False])
def test_a_tunnel_keeps_the_key_from_the_proxy_and_the_login_from_the_server(
    connect, serve_tls, tunnel, monkeypatch, on_the_route
):
    server = serve_tls()
    url, log = tunnel(server)
    monkeypatch.setenv("PROXIED", KEY)
    if not on_the_route:
        monkeypatch.setenv("HTTPS_PROXY", with_login(url))
    route = {"proxy": with_login(url)} if on_the_route else {}
    kernel = connect(base_url=server.url, api_key_env="PROXIED", tls={"ca_file": "ca.pem"}, **route)
    assert ask(kernel) == ask(kernel)
    (asked,) = log
    assert asked.startswith(f"CONNECT {server.url.removeprefix('https://')}")
    assert (LOGIN in asked, KEY in asked) == (True, False)
    seen = [(r.key, r.headers.get("proxy-authorization")) for r in server.requests]
    assert seen == [(KEY, None)] * 2


def test_a_proxy_may_speak_tls_itself(connect, server, serve_tls):
    proxy = serve_tls()
    assert ask(connect(proxy=proxy.url, tls={"ca_file": "ca.pem"}))
    assert (len(server.requests), len(proxy.requests)) == (0, 1)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(("status", "retryable"), [(407, False), (403, False), (502, True)])
def test_a_proxys_refusal_is_classed_and_its_password_shows_nowhere(
    connect, server, proxy, caplog, scheme, status, retryable
):
    caplog.set_level(logging.DEBUG)
    proxy.fails(status, f"You sent {LOGIN}, which is {PASSWORD}")
    kernel = connect(base_url=server.url.replace("http", scheme), proxy=with_login(proxy.url))
    with pytest.raises(LLMError) as caught:
        ask(kernel)
    error = caught.value
    assert (error.status, error.retryable) == (status, retryable)
    route = kernel.host.generation.routes["chat"]
    shown = [*traceback.format_exception(error), pickle.dumps(error), caplog.text, kernel.status()]
    shown = str([*shown, error.__context__, route, route.settings.model_dump_json()])
    assert ("hunter2" in shown, LOGIN in shown) == (False, False)


def test_a_proxy_that_is_down_is_named(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(LLMError, match=f"through the proxy {url}") as caught:
            ask(connect(proxy=with_login(url)))
    assert (caught.value.retryable, "hunter2" in str(caught.value)) == (True, False)


@pytest.mark.parametrize(
    "address",
    [
        "socks5://me:hunter2@127.0.0.1:PORT",
        "http://me:hunter2/x@127.0.0.1:PORT",
        "http://127.0.0.1:PORT#hunter2@127.0.0.1",
        "http://me:[hunter2@127.0.0.1:PORT",
        "http://me:hunter2@",
    ],
)
def test_an_unusable_address_is_refused_without_being_repeated(
    connect, server, monkeypatch, address
):
    address = address.replace("PORT", server.url.rpartition(":")[2])
    with pytest.raises(SettingsError, match="expected an HTTP proxy") as in_settings:
        connect(proxy=address).status()
    monkeypatch.setenv("HTTP_PROXY", address)
    with pytest.raises(LLMError, match="HTTP_PROXY cannot be used") as in_a_variable:
        ask(connect())
    assert "hunter2" not in f"{in_settings.value} {in_a_variable.value}"
    assert (in_a_variable.value.retryable, server.connections) == (False, 0)


@pytest.mark.parametrize("command", ["config get", "config get openai.proxy", "status --json"])
def test_commands_hide_the_password(llmbay_home, proxy, command):
    (llmbay_home / "settings.yaml").write_text(f"openai:\n  proxy: {with_login(proxy.url)}\n")
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert (result.exit_code, "hunter2" in result.output) == (0, False)


def test_the_way_to_a_server_is_no_part_of_the_caches_key(server, proxy):
    def cached(**fields):
        routes = {"chat": {"base_url": server.url, **fields}}
        with Kernel({"openai": {"routes": routes}, "cache": {"mode": "on"}}) as kernel:
            return kernel.complete("Hi", model="chat/m").cached

    assert not cached()
    assert cached(proxy=proxy.url, tls={"ca_file": "ca.pem"}, timeouts={"idle": 9})
