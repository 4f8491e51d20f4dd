import asyncio
import os
import signal
import threading

import pytest

from llmbay import LLMError, Restart, Tool
from llmbay_conversation import AsyncConversation, Conversation, idempotent


def interrupt_an_answer(chat, prompt):
    with chat.stream(prompt) as turn:
        assert next(turn.text()) == "Once upon"
    return turn


def test_interrupted_text_is_kept_and_marked(kernel, model):
    model.answers("Once upon", " a time", hold_after=1).answers("Short.")
    turn = interrupt_an_answer(Conversation(kernel, "story"), "A story")

    with pytest.raises(LLMError, match="did not reach its end"):
        _ = turn.reply
    resumed = Conversation(kernel, "story")
    assert (resumed.messages[-1].text, resumed.messages[-1].interrupted) == ("Once upon", True)
    resumed.run("Shorter")
    sent = [message.text for message in model.requests[-1].messages]
    assert sent == ["A story", "Once upon\n[This answer was interrupted here.]", "Shorter"]


def test_carrying_on_asks_for_the_whole_answer_again(kernel, model):
    model.answers("Once upon", " a time", hold_after=1).answers("Once upon a time")
    chat = Conversation(kernel)
    interrupt_an_answer(chat, "A story")
    assert chat.run().text == "Once upon a time"
    assert model.requests[1].messages == model.requests[0].messages


def test_a_stream_that_breaks_starts_over_only_if_asked(kernel, model):
    for _ in range(2):
        model.answers("Li", "ma", cut_after=1)
    model.answers("Lima")
    chat = Conversation(kernel)
    with pytest.raises(LLMError, match="ended before"):
        list(chat.stream("Capital?"))
    assert Restart in [type(event) for event in chat.stream(restart=True)]
    kept = [(message.text, message.interrupted) for message in chat.messages[1:]]
    assert kept == [("Li", True), ("Lima", False)]


@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
@pytest.mark.parametrize("finishes_in_time", [False, True])
def test_ctrl_c_does_not_wait_for_a_blocking_tool(kernel, model, results, finishes_in_time):
    go_on, threads = threading.Event(), []

    def deploy():
        threads.append(threading.current_thread())
        os.kill(os.getpid(), signal.SIGINT)
        go_on.wait(10)
        return "deployed"

    def let_it_finish():
        go_on.set()
        threads[0].join()

    model.answers(calls=[("deploy",)]).answers("Done.")
    chat = Conversation(kernel, "job", tools=[deploy])
    with pytest.raises(KeyboardInterrupt):
        chat.run("Go")
    assert threads[0].is_alive()
    if finishes_in_time:
        let_it_finish()
    chat.run()
    let_it_finish()

    assert len(threads) == 1
    [(text, _)] = results()
    assert text.startswith("deployed" if finishes_in_time else "The outcome is unknown")
    assert Conversation(kernel, "job").messages[2].text == text


@pytest.mark.parametrize("prompt", [None, "Stop that"])
async def test_only_an_idempotent_call_runs_again_and_with_its_key(kernel, model, results, prompt):
    keys, sent, waiting = [], [], asyncio.Semaphore(0)

    async def quick():
        return "quick"

    async def send():
        sent.append(True)
        waiting.release()
        await asyncio.Event().wait()

    @idempotent
    async def charge(cents: int, idempotency_key: str):
        keys.append(idempotency_key)
        if len(keys) == 1:
            waiting.release()
            await asyncio.Event().wait()
        return "charged"

    model.answers(calls=[("quick",), ("send",), ("charge", {"cents": 5})]).answers("Done.")
    chat = AsyncConversation(kernel.aio, tools=[quick, send, charge], concurrent=True)
    running = asyncio.create_task(chat.run("Go"))
    await waiting.acquire()
    await waiting.acquire()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    await chat.run(prompt)

    unknown = "The outcome is unknown"
    outcomes = [text.partition(":")[0] for text, _ in results()]
    assert outcomes == ["quick", unknown, unknown if prompt else "charged"]
    assert (sent, keys) == ([True], [keys[0]] * (1 if prompt else 2))


def test_each_call_has_its_own_key_which_the_model_never_sees(kernel, model, results):
    def charge(cents: int, idempotency_key: str):
        return idempotency_key

    call = ("pay", {"cents": 5}, "same-id")
    model.answers(calls=[call]).answers(calls=[call]).answers("Done.")
    Conversation(kernel, tools=[Tool.from_function(charge, name="pay", strict=True)]).run("Go")

    [tool] = model.requests[0].tools
    assert (list(tool.parameters["properties"]), tool.strict) == (["cents"], True)
    assert len({key for key, is_error in results() if not is_error}) == 2


async def test_another_task_can_stop_a_turn(kernel, model):
    model.answers("Once upon", " a time", hold_after=1)
    chat = AsyncConversation(kernel.aio)
    turn = chat.stream("A story")
    pieces = turn.text()
    assert await anext(pieces) == "Once upon"
    rest = asyncio.ensure_future(anext(pieces, "the end"))
    await asyncio.sleep(0)
    await turn.aclose()
    assert await rest == "the end"
    assert (chat.messages[-1].text, chat.messages[-1].interrupted) == ("Once upon", True)
