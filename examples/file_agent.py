"""An agent that edits the files of one folder, asks before each write, and survives a crash.

python examples/file_agent.py FOLDER "Fix the spelling in notes.txt"
python examples/file_agent.py FOLDER        # carry on after a crash or Ctrl-C
"""

import argparse
import difflib
import hashlib
import sys
from pathlib import Path

from llmbay import Kernel, LLMError, TextDelta, ToolCall, ToolError
from llmbay_cli import printable
from llmbay_conversation import Conversation, ToolFinished, idempotent


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve(strict=True)

    def inside(self, path: str) -> Path:
        file = (self.root / path).resolve()
        if not file.is_relative_to(self.root) or self.is_hidden(file):
            raise ToolError(f"{path} is hidden, or outside the folder")
        return file

    def is_hidden(self, file: Path) -> bool:
        """Keys live in files such as .env, and the model has no business there."""
        return any(part.startswith(".") for part in file.relative_to(self.root).parts)

    @idempotent
    def list_files(self) -> list[str]:
        """List the files in the folder."""
        files = (file for file in self.root.rglob("*") if file.is_file())
        return sorted(str(f.relative_to(self.root)) for f in files if not self.is_hidden(f))

    @idempotent
    def read_file(self, path: str) -> str:
        """Read a text file."""
        return self.inside(path).read_bytes().decode()

    @idempotent
    def write_file(self, path: str, content: str) -> str:
        """Create a text file, or replace all of its content."""
        file = self.inside(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode())
        return f"Wrote {path}."

    def approve(self, call: ToolCall) -> bool | str:
        if call.name != "write_file":
            return True
        path, content = call.arguments["path"], call.arguments["content"]
        try:
            old = self.read_file(path) if self.inside(path).exists() else ""
        except (OSError, ToolError, ValueError) as error:
            return str(error)
        diff = difflib.unified_diff(old.splitlines(), content.splitlines(), path, path, lineterm="")
        print("\n" + printable("\n".join(diff)))
        answer = input("Write it? (y, n, or what to do instead) ").strip()
        return answer.lower() in ("y", "yes") or answer


def main() -> None:
    parser = argparse.ArgumentParser(description="Edit the files of one folder.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("task", nargs="?", help="leave it out to carry on")
    parser.add_argument("--yes", action="store_true", help="write without asking")
    arguments = parser.parse_args()
    folder = Folder(arguments.folder)

    with Kernel() as kernel:
        chat = Conversation(
            kernel,
            f"file-agent-{hashlib.sha256(bytes(folder.root)).hexdigest()[:8]}",
            tools=[folder.list_files, folder.read_file, folder.write_file],
            system="You edit the files of one folder. Read a file before you change it.",
            approve=(lambda call: True) if arguments.yes else folder.approve,
        )
        with chat.stream(arguments.task) as turn:
            for event in turn:
                if isinstance(event, TextDelta):
                    print(printable(event.text), end="", flush=True)
                elif isinstance(event, ToolFinished):
                    outcome = event.error or (
                        event.result.text if event.result.is_error else "done"
                    )
                    print(printable(f"\n[{event.call.name}: {outcome}]"))
        print(f"\nSee `llmbay log {chat.name}` for the whole story.")


if __name__ == "__main__":
    try:
        main()
    except (LLMError, OSError) as error:
        sys.exit(printable(str(error)))
    except KeyboardInterrupt, EOFError:
        sys.exit("\nStopped. Run it again without a task to carry on.")
