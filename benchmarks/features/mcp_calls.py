"""A call of an MCP server's tool, beside the same call through the bare `mcp` client."""

import asyncio
import os
import sys
import tempfile
import time

from mcp import Client, StdioServerParameters

from llmbay import Kernel
from llmbay_mcp import tools

SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("rows")

@server.tool()
def text(size: int) -> str:
    return "x" * size

@server.tool()
def rows(size: int) -> list[dict[str, int]]:
    return [{"id": n, "square": n * n} for n in range(size // 25)]

server.run()
"""
COMMAND = {"command": sys.executable, "args": ["-c", SERVER]}
CASES = [  # the tool, the size of its result, and how many calls are timed
    ("text", 100, 300),
    ("text", 100_000, 30),
    ("text", 1_000_000, 5),
    ("rows", 10_000, 10),
    ("rows", 100_000, 3),
]


async def milliseconds(call, size, times, at_once=1):
    await call(size=size)
    began = time.process_time()
    for _ in range(times // at_once):
        await asyncio.gather(*(call(size=size) for _ in range(at_once)))
    return (time.process_time() - began) / times * 1e3


async def compare(kernel):
    ours = {tool.name: tool.function for tool in await tools(kernel.aio, "rows")}
    async with Client(StdioServerParameters(**COMMAND), cache=None) as client:
        await client.list_tools()
        for name, size, times, *at_once in [*CASES, ("text", 100, 300, 30)]:

            def bare(name=name, **arguments):
                return client.call_tool(name, arguments)

            theirs = await milliseconds(bare, size, times, *at_once)
            mine = await milliseconds(ours[name], size, times, *at_once)
            label = f"{size:,} bytes of {name}" + (f", {at_once[0]} at once" if at_once else "")
            print(f"{label:<34} llmbay {mine:7.2f}, mcp {theirs:7.2f} ms CPU a call", flush=True)


def main():
    with tempfile.TemporaryDirectory() as home:
        os.environ["LLMBAY_HOME"] = home
        with Kernel({"mcp": {"servers": {"rows": COMMAND}}}) as kernel:
            asyncio.run(compare(kernel))


if __name__ == "__main__":
    main()
