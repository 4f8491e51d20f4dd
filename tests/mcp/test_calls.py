"""Tools and their results, over each transport. The tests of one transport share a server."""

import asyncio
import base64
import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from llmbay import Document, Image, LLMError, Text, ToolError
from llmbay_conversation import Conversation
from llmbay_mcp import tools
from llmbay_testing import ScriptedModel
from mcp_fixtures import Tools, http_server, kernel_with, stdio, wait_until

pytestmark = pytest.mark.mcp


@pytest.fixture(scope="module", params=["stdio", "streamable-http", "sessions", "sse"])
def main(request):
    with contextlib.ExitStack() as stack:
        if request.param == "stdio":
            server = stdio()
        else:
            url = stack.enter_context(http_server(request.param))
            server = {"url": url, "type": "sse" if request.param == "sse" else None}
        yield Tools(stack.enter_context(kernel_with(main=server)))


def test_a_tool_has_its_servers_description_schema_and_marks(main):
    listed = {tool.name: tool for tool in tools(main.kernel, "main", needs_approval=True)}
    add, write = listed["add"], listed["write"]
    assert (add.description, add.parameters["required"]) == ("Add two numbers.", ["a"])
    assert (add.concurrent, add.needs_approval) == (True, False)
    assert (write.concurrent, write.needs_approval) == (False, True)


def test_a_conversation_checks_calls_runs_them_and_shows_the_model_their_results(main):
    model = ScriptedModel()
    calls = [("add", {"a": 2}), ("add", {"a": "two"}), ("fail", {"message": "No such file"})]
    model.answers(calls=[*calls, ("picture", {})]).answers("Done.")
    handle = main.kernel.add_plugin(model)
    chat = Conversation(main.kernel, model="scripted/m", tools=tools(main.kernel, "main"))
    chat.run("Go.")
    handle.dispose()
    sent = [block for message in model.requests[-1].messages[2:] for block in message.blocks]
    assert [result.is_error for result in sent] == [False, True, True, False]
    assert sent[0].text == "3"
    assert "integer" in sent[1].text
    assert "No such file" in sent[2].text
    assert [type(part) for part in sent[3].content] == [Text, Image]


def test_an_error_of_the_protocol_is_an_error_result(main):
    with pytest.raises(ToolError, match="No such account"):
        main.refuse()


def test_structured_results_are_whole_and_said_once(main):
    assert json.loads(main.point()) == {"x": 1, "y": 2}
    assert [main.digits(count=count) for count in (0, 1, 3)] == ["[]", "[0]", "[0, 1, 2]"]
    assert main.summary() == 'Found one.\n{"id": 7}'


def test_a_large_image_arrives_whole_and_as_what_it_really_is(main):
    _, image = main.content("picture", size=3_000_000)
    media_type, data = image.split()
    assert (media_type, len(base64.b64decode(data))) == ("image/png", 3_000_008)


def test_resources_are_shown_and_what_no_model_takes_is_named(main):
    text, document = main.content("assorted")
    for part in ("audio/wav is left out", "image/tiff is left out", "file:///report.txt", "Hello"):
        assert part in text.text
    assert text.text.endswith("[note://3]\nBye")
    assert document == Document.load(b"%PDF-1.7")


def test_threads_and_loops_that_come_and_go_share_one_server(main):
    async def ask(number):
        listed = {tool.name: tool.function for tool in await tools(main.kernel.aio, "main")}
        [total], [pid] = await asyncio.gather(listed["add"](a=number), listed["pid"]())
        return total.text, pid.text

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda number: asyncio.run(ask(number)), range(8)))
    assert answers == [(str(number + 1), main.pid()) for number in range(8)]


async def test_cancelling_a_call_stops_it_on_the_server_which_goes_on(main, tmp_path):
    before = await main.functions["pid"]()
    call = asyncio.create_task(main.functions["hold"](folder=str(tmp_path)))
    await asyncio.to_thread(wait_until, (tmp_path / "began").exists)
    call.cancel()
    await asyncio.to_thread(wait_until, (tmp_path / "ended").exists)
    assert await main.functions["pid"]() == before


def test_a_flood_on_stderr_blocks_nothing(main):
    assert main.flood() == "Done."


def test_a_server_gets_only_values_that_were_named_for_it_and_no_model_can_choose(main):
    model = ScriptedModel().answers(calls=[("add", {"a": 1, "b": 500})]).answers("Done.")
    handle = main.kernel.add_plugin(model)
    chat = Conversation(main.kernel, model="scripted/m", tools=tools(main.kernel, "main"))
    with pytest.raises(LLMError, match=r"parameter 'b'.*hide=\['b'\]"):
        chat.run("Go.", values={"b": "meant for a tool of our own"})
    chat = Conversation(
        main.kernel, model="scripted/m", tools=tools(main.kernel, "main", hide=["b"])
    )
    with pytest.raises(LLMError, match="no value for it"):
        chat.run("Go.")
    chat.run("Go.", values={"b": 10})
    handle.dispose()
    [shown] = [tool for tool in model.requests[0].tools if tool.name == "add"]
    assert (list(shown.parameters["properties"]), chat.messages[2].text) == (["a"], "11")
