"""No process outlives its kernel, however that ends."""

import asyncio
import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from llmbay import AsyncKernel, ToolError
from llmbay_mcp import MCP, tools
from mcp_fixtures import SERVER, is_gone, kernel_with, section, stdio, wait_until

pytestmark = pytest.mark.mcp

START = """
import os, sys, time
from mcp_fixtures import *
main = Tools(kernel_with(main=stdio()))
"""


def program(rest):
    return subprocess.Popen(
        [sys.executable, "-u", "-c", START + rest],
        env=os.environ | {"PYTHONPATH": str(Path(SERVER).parent)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )


async def test_closing_ends_a_call_in_flight_the_server_and_its_children(tmp_path):
    async with AsyncKernel(section(main=stdio()), [MCP], discover=False) as kernel:
        listed = {tool.name: tool.function for tool in await tools(kernel, "main")}
        [pids] = await listed["spawn"]()
        call = asyncio.create_task(listed["hold"](folder=str(tmp_path)))
        await asyncio.to_thread(wait_until, (tmp_path / "began").exists)
    assert list(map(is_gone, json.loads(pids.text))) == [True] * 3
    with pytest.raises(ToolError, match="may or may not"):
        await call
    with pytest.raises(RuntimeError, match="closed"):
        await listed["pid"]()


def test_a_forgotten_kernel_lasts_as_long_as_its_tools():
    listed = {tool.name: tool.function for tool in tools(kernel_with(main=stdio()), "main")}
    gc.collect()
    [pid] = asyncio.run(listed["pid"]())
    del listed
    gc.collect()
    wait_until(lambda: is_gone(pid.text))


def test_a_program_that_never_closes_its_kernel_leaves_nothing():
    with program("print(main.spawn())") as process:
        pids = json.loads(process.stdout.readline())
    assert (process.returncode, list(map(is_gone, pids))) == (0, [True] * 3)


def test_a_killed_program_leaves_nothing_though_its_forked_child_holds_the_pipes():
    with program("pids = main.spawn()\nif os.fork(): print(pids)\nsys.stdin.read()") as process:
        pids = json.loads(process.stdout.readline())
        process.kill()
        wait_until(lambda: all(map(is_gone, pids)))


def test_a_forked_child_has_its_own_server_and_leaves_its_parents_alone():
    rest = "print(main.pid())\nif os.fork(): os.wait()\nprint(main.pid())"
    with program(rest) as process:
        before, in_child, after = process.stdout.read().split()
    assert before == after != in_child
    assert is_gone(in_child)
