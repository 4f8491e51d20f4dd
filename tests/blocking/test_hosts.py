"""The blocking front inside the hosts that programs really run in. Each gets a process."""

import subprocess
import sys

import pytest

START = """
import os, signal, sys, threading, time
from llmbay import Kernel
kernel = Kernel({"model": "r/m", "openai": {"routes": {"r": {"base_url": sys.argv[1]}}}})
"""
UNDER_GEVENT = "from gevent import monkey; monkey.patch_all()\n"
WITHOUT_UVLOOP = "import sys; sys.modules['uvloop'] = None\n"


@pytest.fixture
def run(scripted_server):
    def run(program, first="", host="127.0.0.1"):
        url = scripted_server.url.replace("127.0.0.1", host)
        command = [sys.executable, "-c", first + START + program, url]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run


@pytest.mark.parametrize("first", ["", WITHOUT_UVLOOP], ids=["uvloop", "asyncio"])
def test_an_exception_from_a_signal_handler_always_reaches_the_caller(run, scripted_server, first):
    scripted_server.answers(*"w" * 300)
    program = """
import gc
gc.disable()  # Python drops an exception that strikes any finalizer which the collector runs.
class TimeLimit(Exception): ...
def alarm(*_):
    raise TimeLimit
kernel.complete("Hi")
signal.signal(signal.SIGALRM, alarm)
for number in range(1, 80):
    try:
        signal.setitimer(signal.ITIMER_REAL, number / 10_000)
        for _ in range(1000):
            with kernel.stream("Hi") as stream:
                for _ in stream: ...
            kernel.complete("Hi")
        print("swallowed")
    except TimeLimit:
        pass
print(len(kernel.complete("Hi").text))
"""
    assert run(program, first) == "300"


@pytest.mark.parametrize("closed", ["stream.close()", "stream.close() or kernel.close()"])
def test_a_signal_handler_may_close_the_stream_that_is_being_read(run, scripted_server, closed):
    scripted_server.answers("Li", "ma", hold_after=1)
    program = f"""
stream = kernel.stream("Hi")
signal.signal(signal.SIGTERM, lambda *_: {closed})
for _ in stream:
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGTERM]).start()
print(stream.partial.text)
"""
    assert run(program) == "Li"
    scripted_server.wait_for_abandoned()


def test_greenlets_call_and_stream_side_by_side_and_can_be_killed(run, scripted_server):
    scripted_server.answers("Li", "ma", hold_after=1).answers("Qui", "to")
    program = """
import asyncio, gevent, gevent.event
begun = gevent.event.Event()
def read_for_ever():
    for _ in kernel.stream("Hi"):
        begun.set()
stuck = gevent.spawn(read_for_ever)
begun.wait()
jobs = [gevent.spawn(lambda: "".join(kernel.stream("Hi").text())) for _ in range(5)]
jobs += [gevent.spawn(lambda: kernel.complete("Hi").text) for _ in range(5)]
print(*{job.get() for job in jobs}, asyncio.run(asyncio.sleep(0, "no loop is in the way")))
stuck.kill()
"""
    assert run(program, UNDER_GEVENT, "localhost") == "Quito no loop is in the way"


def test_under_gevent_a_new_thread_has_nothing_of_gevents_left_to_import(run):
    program = """
import gevent, llmbay
done = monkey.get_original("_thread", "allocate_lock")()  # Waiting on this makes no hub.
def first_wait():
    known = set(sys.modules)
    gevent.sleep(0)
    print(set(sys.modules) - known)
    done.release()
done.acquire()
llmbay.start_thread(first_wait, "new")
done.acquire()
"""
    assert run(program, UNDER_GEVENT) == "set()"


def test_under_gevent_the_end_of_work_on_a_thread_wakes_the_loop(run, scripted_server):
    program = """
import asyncio
print(kernel.run(asyncio.to_thread(time.sleep, 0.01)), kernel.complete("Hi").failed_attempts)
"""
    assert run(program, UNDER_GEVENT, "localhost") == "None ()"


@pytest.mark.parametrize("first", ["", WITHOUT_UVLOOP], ids=["uvloop", "asyncio"])
def test_a_worker_makes_its_first_call_after_the_main_thread_has_returned(
    run, scripted_server, first
):
    scripted_server.answers("Lima")
    program = """
import asyncio
def work():
    threading.main_thread().join()
    print(kernel.complete("Hi").text, kernel.run(asyncio.to_thread(str, "too")))
threading.Thread(target=work).start()
"""
    assert run(program, first, "localhost") == "Lima too"


def test_a_forked_child_has_a_loop_of_its_own_and_leaves_the_parents_stream_alone(
    run, scripted_server
):
    scripted_server.answers("Li", "ma", gap=0.3).answers("Quito")
    program = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
pieces = kernel.stream("Hi").text()
next(pieces)
if not os.fork():
    try:
        list(pieces)
    except RuntimeError:
        print(kernel.complete("Hi").text)
    sys.exit()
os.wait()
print(*pieces)
"""
    assert run(program).split() == ["Quito", "ma"]


def test_a_web_server_outlives_clients_that_leave_its_streams_to_the_garbage_collector(
    run, scripted_server
):
    scripted_server.answers(*"w" * 30, gap=0.005)
    program = """
import gc, socket, uvicorn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

def body():
    with kernel.stream("Hi") as stream:
        yield from stream.text()

gc.set_threshold(50, 1, 1000)
app = Starlette(routes=[Route("/", lambda request: StreamingResponse(body()))])
server = uvicorn.Server(uvicorn.Config(app, log_level="critical", loop="asyncio"))
listener = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=server.run, args=[[listener]], daemon=True).start()
for _ in range(40):
    with socket.create_connection(listener.getsockname(), timeout=20) as client:
        client.sendall(b"GET / HTTP/1.1\\r\\nhost: app\\r\\n\\r\\n")
        assert b"w\\r\\n" in client.makefile("rb")
print("answered", flush=True)
os._exit(0)
"""
    assert run(program) == "answered"


def test_ctrl_c_does_not_wait_for_code_that_blocks_the_loop(run):
    program = """
async def careless():
    os.kill(os.getpid(), signal.SIGINT)
    threading.Event().wait()
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    kernel.run(careless())
except KeyboardInterrupt:
    print("interrupted")
"""
    assert run(program) == "interrupted"
