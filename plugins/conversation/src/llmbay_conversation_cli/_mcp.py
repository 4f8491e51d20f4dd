"""The tools of `llmbay chat --mcp`, and the question that comes before each that may do harm."""

import json
import sys
from collections.abc import Sequence

import click

from llmbay import Kernel, Tool, ToolCall
from llmbay_cli import printable


def mcp_tools(kernel: Kernel, servers: Sequence[str]) -> list[Tool]:
    if not servers:
        return []
    try:
        from llmbay_mcp import tools
    except ModuleNotFoundError:
        raise click.ClickException(
            '--mcp needs the extra `mcp`: run `pip install ".[mcp]"` in your llmbay clone.'
        ) from None
    return tools(kernel, *servers, needs_approval=True)


def ask_approval(tools: Sequence[Tool], call: ToolCall) -> bool | str:
    if any(tool.name == call.name and not tool.needs_approval for tool in tools):
        return True
    question = "Run it? (y, n, or what to do instead) "
    interactive = sys.stdin.isatty()
    # Never shortened, since a person cannot approve what they have not seen.
    arguments = json.dumps(call.arguments, ensure_ascii=False)
    click.secho(printable(f"{call.name} {arguments}"), err=True, fg="yellow")
    if not interactive:  # where stdout holds only answers
        click.echo(question, err=True)
    try:
        answer = input(question if interactive else "").strip()
    except EOFError:
        return False
    return answer.lower() in ("y", "yes") or answer
