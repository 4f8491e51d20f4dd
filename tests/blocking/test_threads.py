"""Callers share one loop, and none of them can stall or deadlock the others."""

import asyncio
import contextlib
import contextvars
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from llmbay import Kernel, Middleware, on_callers_thread, start_thread
from llmbay_batch import complete_many
from llmbay_conversation import Conversation
from llmbay_llm_limits import Limits
from llmbay_testing import Answer


class Before:
    def __init__(self, act):
        self.act = act

    def llmbay_middleware(self):
        return [Middleware("before", lambda request, on: self.act(request) or on(request))]


def echo(request):
    return Answer([request.messages[-1].text])


def test_middleware_sees_each_callers_context_variables(make):
    user, seen = contextvars.ContextVar("user"), {}
    kernel = make(Before(lambda request: seen.update({request.messages[-1].text: user.get()})))

    def ask(name):
        user.set(name)
        return kernel.complete(name) if name == "a" else list(kernel.stream(name))

    with ThreadPoolExecutor() as pool:
        list(pool.map(ask, "ab"))
    assert seen == {"a": "a", "b": "b"}


@pytest.mark.parametrize("through_a_thread", [False, True])
def test_middleware_may_make_a_blocking_call(make, model, through_a_thread):
    def ask_first(request):
        if request.messages[-1].text == "outer":
            with ThreadPoolExecutor() as pool:
                inner = pool.submit(kernel.complete, "inner") if through_a_thread else None
                answers.append((inner.result() if inner else kernel.complete("inner")).text)

    answers, kernel = [], make(Before(ask_first))
    model.responds(echo)
    assert (kernel.complete("outer").text, answers) == ("outer", ["inner"])


def test_an_async_tool_may_make_a_blocking_call(kernel, model):
    async def consult() -> str:
        return kernel.complete("inner").text

    model.answers(calls=[("consult", {})]).responds(echo)
    assert Conversation(kernel, tools=[consult]).run("Go").text == "inner"


def test_approve_and_system_run_on_the_callers_thread_while_others_are_served(kernel, model):
    def pay() -> str:
        return "paid"

    def meanwhile(value):
        threads.append(threading.current_thread())
        with ThreadPoolExecutor() as pool:
            loops.add(pool.submit(kernel.run, running_loop()).result())
        return value

    async def running_loop():
        return asyncio.get_running_loop()

    threads, loops = [], {kernel.run(running_loop())}
    model.answers(calls=[("pay", {})]).responds(echo)
    chat = Conversation(
        kernel, tools=[pay], approve=lambda call: meanwhile(True), system=lambda m: meanwhile("Hi")
    )
    assert chat.run("Pay").text == "paid"
    assert (set(threads), len(loops)) == ({threading.current_thread()}, 1)


def test_an_exception_on_the_callers_thread_comes_back_to_the_work(kernel):
    async def work():
        with pytest.raises(ZeroDivisionError):
            await on_callers_thread(divmod, 1, 0)
        return "went on"

    assert kernel.run(work()) == "went on"


def test_a_batch_reads_its_prompts_on_the_callers_thread(kernel, model):
    model.responds(echo)
    database = sqlite3.connect(":memory:")  # which refuses any other thread
    prompts = (text for (text,) in database.execute("VALUES ('a'), ('b')"))
    assert [result.reply.text for result in complete_many(kernel, prompts)] == ["a", "b"]
    database.close()


def test_a_generator_runs_no_further_than_it_is_read(kernel):
    made = []

    async def count():
        for number in range(3):
            made.append(number)
            yield number

    numbers = kernel.iterate(count())
    assert next(numbers) == 0
    kernel.run(asyncio.sleep(0))
    assert made == [0]
    assert list(numbers) == [1, 2]


def test_waiting_threads_hold_no_descriptors(make, model):
    arrived = threading.Semaphore(0)
    model.answers("ok", hold_after=0)
    kernel = make(
        Limits, Before(lambda r: arrived.release()), scripted={"limits": {"concurrency": 1}}
    )
    kernel.run(asyncio.sleep(0))
    before = psutil.Process().num_fds()
    with ThreadPoolExecutor(50) as pool:
        replies = pool.map(kernel.complete, ["Hi"] * 50)
        assert all(arrived.acquire(timeout=20) for _ in range(50))
        during = psutil.Process().num_fds()
        model.release()
        assert {reply.text for reply in replies} == {"ok"}
    assert during - before < 25


def test_closing_lets_a_stream_finish_and_then_ends_the_loop(model):
    async def its_thread():
        return threading.current_thread()

    model.answers("Li", "ma", hold_after=1)
    with Kernel(plugins=[model], discover=False) as kernel:
        thread, pieces = kernel.run(its_thread()), kernel.stream("Hi", model="scripted/m").text()
        assert next(pieces) == "Li"
    model.release()
    assert list(pieces) == ["ma"]
    thread.join(10)
    assert not thread.is_alive()


def test_a_stream_keeps_its_kernel_alive(model):
    stream = Kernel(plugins=[model.answers("Lima")], discover=False).stream(
        "Hi", model="scripted/m"
    )
    assert list(stream.text()) == ["Lima"]


def test_a_task_that_exits_does_not_take_the_loop_with_it(kernel):
    async def leave():
        raise SystemExit

    async def start_and_wait():
        await asyncio.wait([task := asyncio.create_task(leave())])
        return type(task.exception())

    assert kernel.run(start_and_wait()) is SystemExit
    with pytest.raises(SystemExit):
        kernel.run(leave())
    assert kernel.complete("Hi").text


def test_an_observer_may_make_a_blocking_call_on_each_reload(model, llmbay_home, monkeypatch):
    class WarmUp:
        def llmbay_record(self, record):
            if record.kind == "reload":
                kernel.complete("Hi", model="scripted/m")

    monkeypatch.setenv("K", "key")
    kernel = Kernel({"scripted": {"api_key_env": "K"}}, [model, WarmUp])
    with kernel:
        (llmbay_home / "settings.yaml").write_text("scripted: {base_url: 'https://a'}\n")
        kernel.reload()
    assert [request.route.base_url for request in model.requests] == [None, "https://a"]


@pytest.mark.parametrize("source", ["file", "plugin"])
def test_an_observers_call_may_need_a_key_that_is_not_at_hand(model, llmbay_home, source):
    class Vault:
        def llmbay_credential(self):
            return "a-key"

        def llmbay_record(self, record):
            if record.kind == "reload":
                kernel.complete("Hi", model="scripted/m", timeout=5)

    def move():
        if source == "file":
            (llmbay_home / "settings.yaml").write_text("scripted: {base_url: 'https://a'}\n")
            kernel.reload()
        else:
            kernel.host.source("remote", 1).publish({"scripted": {"base_url": "https://a"}})

    kernel = Kernel({"scripted": {"api_key_env": "K"}}, [model, Vault])
    kernel.status()
    start_thread(move, "mover").result(10)
    kernel.close()
    assert [request.route.base_url for request in model.requests] == [None, "https://a"]


def test_closing_may_wait_for_a_thread_whose_observer_asks_for_the_generation():
    observing, closing, outcome = threading.Event(), threading.Event(), []

    class Remote:
        @contextlib.contextmanager
        def llmbay_lifespan(self, host):
            yield
            closing.set()
            published.result(5)

        def llmbay_record(self, record):
            if record.data["generation"] == 2:
                observing.set()
                closing.wait(5)
                with pytest.raises(RuntimeError, match="closed"):
                    kernel.status()
                outcome.append("refused")

    with Kernel(plugins=[Remote], discover=False) as kernel:
        source = kernel.host.source("remote", 1)
        published = start_thread(lambda: source.publish({"model": "a/b"}), "remote")
        assert observing.wait(5)
    assert outcome == ["refused"]
