"""An agent that keeps notes through an MCP server. It reads freely, and asks before it writes.

python examples/mcp_agent.py notes.txt "Note that the boiler is due in May"
python examples/mcp_agent.py notes.txt      # answer a question that was left open, and carry on
"""

import argparse
import hashlib
import sys
from pathlib import Path

from llmbay import Kernel, LLMError
from llmbay_cli import printable
from llmbay_conversation import ApprovalNeeded, Conversation
from llmbay_mcp import tools

SERVER = Path(__file__).with_name("notes_server.py")


def take_turn(chat: Conversation, task: str | None) -> str:
    while True:
        try:
            return chat.run(task).text
        except ApprovalNeeded as stop:
            task = None  # from here on, the same turn is carried on
            for waiting in stop.waiting:
                print(printable(f"{waiting.call.name} {waiting.call.arguments}"))
                answer = input("Run it? (y, n, or what to do instead) ").strip()
                if answer.lower() in ("y", "yes"):
                    chat.approve(waiting)
                else:
                    chat.decline(waiting, answer)


def main() -> None:
    parser = argparse.ArgumentParser(description="Keep notes in a text file.")
    parser.add_argument("file", type=Path)
    parser.add_argument("task", nargs="?", help="leave it out to carry on")
    arguments = parser.parse_args()
    file = arguments.file.resolve()

    server = {"command": sys.executable, "args": [str(SERVER), str(file)]}
    with Kernel({"mcp": {"servers": {"notes": server}}}) as kernel:
        chat = Conversation(
            kernel,
            f"mcp-agent-{hashlib.sha256(bytes(file)).hexdigest()[:8]}",
            tools=tools(kernel, "notes", needs_approval=True),
            system="You keep the user's notes. Read them before you add one.",
        )
        print(printable(take_turn(chat, arguments.task)))


if __name__ == "__main__":
    try:
        main()
    except LLMError as error:
        sys.exit(printable(str(error)))
    except KeyboardInterrupt, EOFError:
        sys.exit("\nStopped. Run it again without a task to carry on.")
