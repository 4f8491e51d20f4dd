"""Leaving, cancelling and interrupting, over a real socket."""

import asyncio
import gc
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from llmbay import AsyncKernel, Done, Finish, Kernel, LLMError, TextDelta
from llmbay_testing import Answer


@pytest.fixture
def server(scripted_server):
    return scripted_server.answers("Li", "ma", hold_after=1)


@pytest.fixture
def settings(server):
    return {"model": "r/m", "openai": {"routes": {"r": {"base_url": server.url}}}}


@pytest.fixture
def kernel(settings):
    with Kernel(settings) as kernel:
        yield kernel


def test_leaving_early_closes_the_connection_and_gives_no_reply(kernel, server):
    with kernel.stream("Hi") as stream:
        assert next(stream.text()) == "Li"
    server.wait_for_abandoned()
    assert (stream.partial.text, stream.partial.interrupted) == ("Li", True)
    with pytest.raises(LLMError, match="not read to its end"):
        stream.reply  # noqa: B018


def test_dropping_a_stream_closes_it(kernel, server):
    for _ in kernel.stream("Hi").text():
        break
    server.wait_for_abandoned()


def test_another_thread_can_stop_the_reader(kernel, server):
    with kernel.stream("Hi") as stream, ThreadPoolExecutor() as pool:
        next(stream)
        rest = pool.submit(list, stream)
        stream.close()
        assert rest.result() == []
    server.wait_for_abandoned()


async def test_leaving_an_async_stream_closes_it(settings, server):
    async with AsyncKernel(settings) as kernel:
        async with kernel.stream("Hi") as stream:
            assert await anext(stream.text()) == "Li"
        await asyncio.to_thread(server.wait_for_abandoned)


async def test_text_and_events_may_be_read_in_turns(scripted_model):
    scripted_model.answers("a", "b", "c", "d", reasoning="Hm.")
    async with AsyncKernel(plugins=[scripted_model], discover=False) as kernel:
        stream = kernel.stream("Hi", model="scripted/m")
        texts, events = stream.text(), aiter(stream)
        turns = [await anext(reader) for reader in (texts, events, texts)]
        assert turns == ["a", TextDelta("b"), "c"]
        assert [event async for event in stream] == [TextDelta("d"), Done(stream.reply)]
        assert (stream.reply.text, stream.partial.reasoning) == ("abcd", "Hm.")


async def test_dropping_an_async_stream_closes_it(settings, server):
    async with AsyncKernel(settings) as kernel:
        async for _ in kernel.stream("Hi").text():
            break
        await asyncio.to_thread(server.wait_for_abandoned)


async def test_cancelling_closes_the_connection_and_is_not_retried(settings, server):
    async with AsyncKernel(settings) as kernel:
        stream = kernel.stream("Hi")
        await anext(stream)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(stream), 0.01)
        await asyncio.to_thread(server.wait_for_abandoned)
    assert (stream.partial.text, len(server.requests)) == ("Li", 1)


async def test_another_task_can_stop_the_reader_without_cancelling_it(settings, server):
    async def read(stream):
        return [event async for event in stream]

    async with AsyncKernel(settings) as kernel:
        stream = kernel.stream("Hi")
        await anext(stream)
        rest = asyncio.create_task(read(stream))
        await asyncio.sleep(0)
        await stream.aclose()
        assert await rest == []
        await asyncio.to_thread(server.wait_for_abandoned)
    assert (stream.partial.text, stream.partial.interrupted) == ("Li", True)


async def test_closing_the_kernel_fails_a_stream_in_flight(settings):
    async with AsyncKernel(settings) as kernel:
        stream = kernel.stream("Hi")
        await anext(stream)
    with pytest.raises(LLMError, match="broke before the answer ended"):
        await anext(stream)


INTERRUPTED = """
import asyncio, sys
from llmbay import Kernel

def main():
    stream = kernel.stream("Hi")
    try:
        for text in stream.text():
            print(text, flush=True)
    except KeyboardInterrupt:
        input()
        print(stream.partial.text, kernel.complete("Hi").text)

async def cell():
    main()

kernel = Kernel({settings})
{start}
"""


@pytest.mark.parametrize("start", ["main()", "asyncio.new_event_loop().run_until_complete(cell())"])
def test_ctrl_c_closes_the_connection_and_the_kernel_goes_on(settings, server, start):
    server.answers("Quito")
    command = [sys.executable, "-c", INTERRUPTED.format(settings=settings, start=start)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as program:
        assert program.stdout.readline() == "Li\n"
        with pytest.raises(subprocess.TimeoutExpired):
            program.wait(0.2)  # it is back inside the stream, waiting
        program.send_signal(signal.SIGINT)
        server.wait_for_abandoned()
        assert program.communicate("\n") == ("Li Quito\n", "")


async def test_the_blocking_kernel_works_inside_a_running_loop(kernel, server):
    server.release()
    assert list(kernel.stream("Hi").text()) == ["Li", "ma"]
    assert kernel.complete("Hi").text == "Lima"


def test_many_threads_share_one_kernel(kernel, server):
    server.release()
    kernel.complete("Hi")
    together = threading.Barrier(16)

    def echo(request):
        together.wait(10)
        return Answer([request.body["messages"][0]["content"]])

    server.responds(echo)
    prompts = [str(number) for number in range(64)]
    with ThreadPoolExecutor(16) as pool:
        assert [reply.text for reply in pool.map(kernel.complete, prompts)] == prompts
    assert server.connections == 16


def test_one_thread_can_call_while_it_reads_a_stream(kernel, server):
    server.answers("Quito")
    with kernel.stream("Hi") as stream:
        next(stream)
        assert kernel.complete("Hi").text == "Quito"
        server.release()
        assert list(stream.text()) == ["ma"]


def test_an_async_kernel_outlives_its_loops_and_leaks_nothing(settings, server, recwarn, caplog):
    server.release()
    kernel = AsyncKernel(settings)
    assert [asyncio.run(kernel.complete("Hi")).text for _ in range(2)] == ["Lima"] * 2
    del kernel
    gc.collect()
    assert (list(recwarn), caplog.text) == ([], "")


def test_a_slow_reader_holds_back_the_backend(kernel):
    made = []

    async def flood(call):
        while True:
            made.append(1)
            yield TextDelta("x")

    kernel.register_adapter(flood, ["flood"])
    with kernel.stream("Hi", model="flood/m") as stream:
        next(stream)
    assert len(made) < 1000


@pytest.mark.parametrize(
    ("events", "code"),
    [
        ([], "empty_response"),
        ([TextDelta("x")], "truncated"),
        ([Finish(), TextDelta("x")], "bad_response"),
    ],
)
def test_a_backend_must_end_with_one_finish(events, code):
    async def careless(call):
        for event in events:
            yield event

    with Kernel(discover=False) as bare:
        bare.register_adapter(careless, ["careless"])
        with pytest.raises(LLMError) as caught:
            bare.complete("Hi", model="careless/m")
    assert caught.value.code == code


def test_a_closed_kernel_says_so(kernel):
    kernel.close()
    with pytest.raises(RuntimeError, match="closed"):
        kernel.complete("Hi")
