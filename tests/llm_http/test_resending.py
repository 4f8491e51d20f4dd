"""No request is sent twice unseen, odd HTTP is ordinary, and idle connections are bounded."""

import contextlib
import socket
import struct
import threading
import time
from http.client import parse_headers

import psutil
import pytest

import wire as w
from llmbay import Kernel, LLMError
from llmbay_llm_openai import OpenAI
from llmbay_testing import ScriptedServer

CLOSE, RESET = object(), object()
ANSWER = b"".join(w.chat(*w.say("Hi")).writes)


def response(status=b"HTTP/1.1 200 OK", headers=b"", body=ANSWER):
    return b"%s\r\n%scontent-length: %d\r\n\r\n%s" % (status, headers, len(body), body)


@pytest.fixture
def raw(connect):
    """Gives a kernel on a server that plays a list of steps for each request, and the requests."""
    seen = []

    def serve(connection, turns):
        with contextlib.suppress(OSError), connection, connection.makefile("rb") as reader:
            while line := reader.readline():
                reader.read(int(parse_headers(reader).get("content-length", 0)))
                seen.append(line)
                for step in turns.pop(0):
                    if isinstance(step, bytes):
                        connection.sendall(step)
                    elif isinstance(step, float):
                        time.sleep(step)
                    else:
                        linger = struct.pack("ii", step is RESET, 0)
                        return connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)

    def accept(turns):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = listener.accept()
                threading.Thread(target=serve, args=(connection, turns), daemon=True).start()

    def start(*turns):
        threading.Thread(target=accept, args=(list(turns),), daemon=True).start()
        return connect(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}"), seen

    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield start


def ask(kernel, prompt="Hi"):
    try:
        return kernel.complete(prompt, model="chat/m")
    except LLMError as error:
        return error


@pytest.mark.parametrize("end", [CLOSE, RESET])
@pytest.mark.parametrize("size", [2, 2**21])
def test_a_kept_connection_that_is_hung_up_on_costs_one_listed_resend(raw, end, size):
    kernel, seen = raw([response()], [end], [response()])
    assert ask(kernel).failed_attempts == ()
    reply = ask(kernel, "x" * size)
    assert (reply.text, len(seen)) == ("Hi", 3)
    assert [(f.model, f.code) for f in reply.failed_attempts] == [("chat/m", "connection")]


def test_a_resend_that_fails_is_the_last_and_is_listed_on_the_error(raw):
    kernel, seen = raw([response()], [CLOSE], [CLOSE], [response()])
    ask(kernel)
    error = ask(kernel)
    assert (error.code, len(error.failed_attempts), len(seen)) == ("connection", 1, 3)


def test_a_resend_takes_a_new_connection_where_several_were_kept(kernel, server):
    def hang_up(request):
        raise ConnectionResetError

    server.answers("Li", "ma", hold_after=1).answers("Two").responds(hang_up).answers("Three")
    with kernel.stream("Hi", model="chat/m") as stream:
        next(stream)
        ask(kernel)
        server.release()
        list(stream)
    assert (ask(kernel).text, server.connections) == ("Three", 3)


@pytest.mark.parametrize(
    ("greeting", "then"),
    [
        ([response(b"HTTP/1.0 200 OK"), CLOSE], [CLOSE]),
        ([response(headers=b"connection: close\r\n"), CLOSE], [RESET]),
        ([response()], [b"H", CLOSE]),
        ([response()], [b"HTTP/1.1 200 OK\r\ncontent-ty", 0.02, RESET]),
        ([response()], [b"HTTP/1.1 100 Continue\r\n\r\n", CLOSE]),
        ([response()], [0.6, CLOSE]),
    ],
    ids=["http-1.0", "not-kept", "one-byte", "half-a-head", "interim-response", "late"],
)
def test_any_other_request_is_sent_once(raw, greeting, then):
    kernel, seen = raw(greeting, then, [response()])
    ask(kernel)
    error = ask(kernel)
    assert (error.code, error.retryable, error.failed_attempts) == ("connection", True, ())
    assert len(seen) == 2


def test_a_model_list_is_not_asked_for_twice_either(raw):
    kernel, seen = raw([CLOSE], [response(body=b'{"data": []}')])
    with pytest.raises(LLMError, match="closed before the answer"):
        kernel.models("chat")
    assert len(seen) == 1


@pytest.mark.parametrize(
    "head",
    [
        {"headers": b"set-cookie: %s\r\n" % (b"a" * 100_000)},
        {"headers": b"".join(b"x-%d: y\r\n" % n for n in range(400))},
        {"headers": "x-place: São Paulo\r\n".encode("latin-1")},
        {"status": "HTTP/1.1 200 Très bien".encode("latin-1")},
        {"status": "HTTP/1.1 200 成功".encode()},
        {"status": b"HTTP/1.1 200"},
    ],
    ids=["long", "many", "latin-1-value", "latin-1-reason", "utf-8-reason", "no-reason"],
)
def test_an_unusual_head_is_ordinary(raw, head):
    kernel, seen = raw([response(**head)])
    assert (ask(kernel).text, len(seen)) == ("Hi", 1)


def test_an_error_with_a_latin_1_reason_keeps_its_class(raw):
    kernel, _ = raw([response("HTTP/1.1 503 Indisponível".encode("latin-1"), body=b"{}")])
    error = ask(kernel)
    assert (error.code, error.status) == ("server", 503)


@pytest.mark.parametrize(
    "headers", [b"x: %s\r\n" % (b"a" * 200_000), b"x: y\r\n" * 600], ids=["long", "many"]
)
def test_a_head_past_the_limits_is_not_asked_for_again(raw, headers):
    kernel, _ = raw([response(headers=headers)])
    error = ask(kernel)
    assert (error.code, error.retryable) == ("too_large", False)


def test_many_endpoints_hold_few_descriptors_and_disturb_no_stream():
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(ScriptedServer()) for _ in range(150)]
        routes = {f"r{n}": {"base_url": server.url} for n, server in enumerate(servers)}
        settings = {"openai": {"routes": routes}}
        kernel = stack.enter_context(Kernel(settings, [OpenAI], discover=False))
        servers[0].answers("Li", "ma", hold_after=1)
        with kernel.stream("Hi", model="r0/m") as stream:
            pieces = stream.text()
            assert next(pieces) == "Li"
            for name in [*list(routes)[1:], "r149"]:
                kernel.complete("Hi", model=f"{name}/m")
            servers[0].release()
            assert list(pieces) == ["ma"]
        ports = {int(server.url.rpartition(":")[2]) for server in servers}
        held = [c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port in ports]
        assert len(held) == 128 + 2  # and the two that were in use when the last was opened
        assert servers[-1].connections == 1
        assert kernel.complete("Hi", model="r1/m").failed_attempts == ()
