"""A real MCP server with a tool for each kind of behaviour.

python mcp_server.py [stdio | paged | endless | streamable-http PORT | sse PORT | sessions PORT]
"""

import base64
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.mcpserver import Audio, Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.stdio import stdio_server
from pydantic import BaseModel
from starlette.responses import Response

PNG = b"\x89PNG\r\n\x1a\n"
READ_ONLY = types.ToolAnnotations(read_only_hint=True)
server = MCPServer("test", log_level="CRITICAL")


class Point(BaseModel):
    x: int
    y: int


@server.tool(annotations=None if os.environ.get("ADD_WRITES") else READ_ONLY)
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def environment() -> dict[str, str]:
    return dict(os.environ)


@server.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers.get(name, "absent")


@server.tool()
def write(path: str) -> str:
    with open(path, "a") as file:
        file.write("x")
    return "Written."


@server.tool()
def fail(message: str) -> str:
    raise ToolError(message)


@server.tool()
def refuse() -> str:
    raise MCPError(-32602, "No such account")


@server.tool()
def point() -> Point:
    return Point(x=1, y=2)


@server.tool()
def digits(count: int) -> list[int]:
    return list(range(count))


@server.tool()
def picture(size: int = 0):
    return ["A chart:", Image(data=PNG + bytes(size), format="jpeg")]


@server.tool()
def summary() -> types.CallToolResult:
    return types.CallToolResult(
        content=[types.TextContent(text="Found one.")], structured_content={"id": 7}
    )


@server.tool()
def assorted():
    pdf = base64.b64encode(b"%PDF-1.7").decode()
    return [
        Audio(data=b"RIFF", format="wav"),
        Image(data=b"II*", format="tiff"),
        types.ResourceLink(name="report", uri="file:///report.txt"),
        types.EmbeddedResource(resource=types.TextResourceContents(uri="note://1", text="Hello")),
        types.EmbeddedResource(resource=types.BlobResourceContents(uri="note://3", blob="Qnll")),
        types.EmbeddedResource(resource=types.BlobResourceContents(uri="note://2", blob=pdf)),
    ]


@server.tool()
async def hold(folder: str) -> int:
    """Make the file `began`, and wait for `release`."""
    Path(folder, "began").touch()
    try:
        while not Path(folder, "release").exists():
            await anyio.sleep(0.01)
    finally:
        Path(folder, "ended").touch()
    return os.getpid()


@server.tool()
async def freeze() -> str:
    time.sleep(600)


@server.tool()
def die(path: str) -> str:
    write(path)
    print("Out of memory with", os.environ.get("TOKEN"), file=sys.stderr, flush=True)
    os._exit(3)


@server.tool()
def flood() -> str:
    for _ in range(300):
        sys.stderr.write("noise\n" * 10_000)
    return "Done."


@server.tool()
async def spawn() -> list[int]:
    """Start two children that ignore SIGTERM, one of them in a session of its own."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    children = [subprocess.Popen(["sleep", "600"], start_new_session=own) for own in (False, True)]
    return [os.getpid(), *(child.pid for child in children)]


async def serve_pages(endless):
    async def list_tools(context, params):
        page = int((params and params.cursor) or 0)
        schema = {"type": "object", "properties": {"a": {"type": "string"}}}
        if page == 1:
            schema["properties"]["a"] = {"$ref": "other.json"}
        following = "2" if endless else str(page + 1) if page < 3 else None
        tools = [types.Tool(name=f"page.{page}", input_schema=schema)]
        return types.ListToolsResult(tools=tools, next_cursor=following)

    paged = Server("paged", on_list_tools=list_tools)
    async with stdio_server() as streams:
        await paged.run(*streams, paged.create_initialization_options())


def serve_http(mode, port):
    app = server.sse_app() if mode == "sse" else server.streamable_http_app()

    async def guarded(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if headers.get(b"authorization", b"").startswith(b"Bearer wrong"):
            return await Response(status_code=401)(scope, receive, send)
        if mode == "sessions" and headers.get(b"mcp-method") == b"server/discover":
            return await Response(status_code=400)(scope, receive, send)  # as older servers do
        await app(scope, receive, send)

    uvicorn.run(guarded, host="127.0.0.1", port=int(port), log_level="critical")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["paged" | "endless" as mode]:
            anyio.run(serve_pages, mode == "endless")
        case [mode, port]:
            serve_http(mode, port)
        case _:
            server.run()
