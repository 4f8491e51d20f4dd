import asyncio
import logging
import pickle
import socket
import time
import traceback

import psutil
import pytest

import wire as w
from llmbay import AsyncKernel, Image, LLMError, Message
from llmbay_testing import Raw, ScriptedServer

KEY = "sk-live/0123456789"


def failure(kernel, model="chat/m"):
    with pytest.raises(LLMError) as caught:
        kernel.complete("Hi", model=model)
    return caught.value


def test_one_connection_serves_answers_and_errors_alike(kernel, server, protocol):
    server.answers("One").fails(500).answers("Two")
    kernel.complete("Hi", model=f"{protocol}/m")
    failure(kernel, f"{protocol}/m")
    kernel.complete("Hi", model=f"{protocol}/m")
    assert server.connections == 1


def test_a_body_that_stays_open_after_its_last_event_is_not_waited_for(kernel, server):
    server.sends(*w.chat(*w.say("Hi")).writes, 60.0)
    assert kernel.complete("Hi", model="chat/m").text == "Hi"
    server.wait_for_abandoned()


def test_redirects_are_not_followed_and_cookies_are_not_kept(kernel, server):
    with ScriptedServer() as elsewhere:
        server.sends(status=307, headers={"location": elsewhere.url, "set-cookie": "a=b"})
        assert [failure(kernel).code for _ in range(2)] == ["bad_response"] * 2
        assert elsewhere.connections == 0
    assert "cookie" not in server.requests[1].headers


def test_a_refused_connection_is_classed(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        error = failure(connect(base_url=f"http://127.0.0.1:{unused.getsockname()[1]}"))
    assert (error.code, error.retryable) == ("connection", True)


def test_a_handshake_that_hangs_meets_the_connect_limit(connect):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"https://127.0.0.1:{mute.getsockname()[1]}"
        assert "timeouts.connect" in str(failure(connect(base_url=url, timeouts={"connect": 0.1})))


def test_silence_meets_the_idle_limit(connect, server):
    server.answers("Li", "ma", hold_after=1)
    error = failure(connect(timeouts={"idle": 0.1}))
    assert (error.code, "timeouts.idle" in str(error), error.partial.text) == (
        "timeout",
        True,
        "Li",
    )
    server.wait_for_abandoned()


@pytest.mark.parametrize(
    ("protocol", "keep_alive"),
    [
        ("chat", b": keep-alive\n\n"),
        ("chat", w.frame(w.delta(content=""))),
        ("anthropic", w.frame({"type": "ping"})),
        ("responses", w.frame({"type": "keepalive"})),
    ],
)
def test_keep_alives_hold_off_the_idle_limit_only(connect, server, protocol, keep_alive):
    server.sends(*[keep_alive, 0.005] * 2000)
    error = failure(connect(timeouts={"idle": 0.2, "no_progress": 0.3}), f"{protocol}/m")
    assert "timeouts.no_progress" in str(error)


def test_a_slow_reader_is_not_a_slow_server(connect, server):
    server.answers("Li", "ma", hold_after=1)
    with connect(timeouts={"idle": 0.2, "no_progress": 0.2}).stream("Hi", model="chat/m") as stream:
        pieces = stream.text()
        assert next(pieces) == "Li"
        server.release()
        time.sleep(0.4)  # being slow is the point
        assert list(pieces) == ["ma"]


async def test_an_upload_that_nobody_reads_leaves_no_socket_and_holds_up_no_close():
    image = Image("data:image/png;base64," + "A" * 12_000_000)
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        port = deaf.getsockname()[1]
        route = {"base_url": f"http://127.0.0.1:{port}/v1"}
        kernel = AsyncKernel({"openai": {"routes": {"r": route}}})
        call = asyncio.create_task(kernel.complete(Message.user(image), model="r/m"))
        accepted, _ = await asyncio.to_thread(deaf.accept)
        with accepted:
            await asyncio.to_thread(accepted.recv, 1)
            await asyncio.wait([call], timeout=0.1)  # The buffers fill.
            call.cancel()
            await asyncio.wait([call])
            await asyncio.wait_for(kernel.close(), 5)
            ours = psutil.Process().net_connections()
            assert not [each for each in ours if each.raddr and each.raddr.port == port]


def test_an_answer_that_overfills_the_read_buffer_comes_whole_each_time(connect, server):
    pieces = [f"{number:04}" * 2000 for number in range(200)]
    kernel = connect(timeouts={"idle": 5})
    server.answers(*pieces)
    for _ in range(2):
        with kernel.stream("Hi", model="chat/m") as stream:
            assert list(stream.text()) == pieces


@pytest.mark.parametrize(
    "turn",
    [
        w.http(401, w.openai_error(f"Wrong key {KEY}")),
        w.http(401, w.openai_error("x" * 590 + KEY)),
        Raw([b'{"error": "%s"}' % KEY.replace("/", "\\/").encode()], 401),
        w.sse({"error": {"message": KEY}}),
        w.html(200, KEY),
        w.chat(*w.say("Hi"), reason=KEY),
        Raw([], headers={"x-request-id": KEY}),
        Raw([], headers={f"broken {KEY}": "header"}),
    ],
)
def test_a_key_that_the_server_echoes_shows_nowhere(connect, server, monkeypatch, caplog, turn):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("ECHOED", KEY)
    server.plays(turn)
    kernel = connect(api_key_env="ECHOED")
    error = failure(kernel)
    shown = [*traceback.format_exception(error), pickle.dumps(error), caplog.text, kernel.status()]
    assert server.requests[0].key == KEY
    assert KEY[:7] not in str([*shown, error.__context__, error.__cause__])
