"""An MCP server that keeps notes in a text file, for mcp_agent.py.

python examples/notes_server.py FILE
"""

import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("notes")
notes = Path(sys.argv[1])


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def read_notes() -> str:
    """Read all the notes."""
    return notes.read_text("utf-8") if notes.exists() else "There are no notes yet."


@server.tool()
def add_note(text: str) -> str:
    """Add a note."""
    with notes.open("a", encoding="utf-8") as file:
        print(text, file=file)
    return "Added."


server.run()
