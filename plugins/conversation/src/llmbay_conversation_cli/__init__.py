"""The commands `llmbay chat` and `llmbay log`. They import the kernel only when they run."""

import math
from functools import partial

import click

from llmbay_cli import choose_model, echo_json, json_option, printable
lazy from llmbay import Kernel, SettingsError
lazy from llmbay_conversation import Conversation, conversation_names

lazy from ._chat import Chat
lazy from ._log import describe, describe_totals
lazy from ._mcp import ask_approval, mcp_tools


@click.command()
@click.argument("name", required=False)
@click.option("-m", "--model", metavar="ROUTE/ID", help="The model; by default, the last one.")
@click.option("-s", "--system", metavar="TEXT", help="The system prompt; by default, the last one.")
@click.option("--reasoning-effort", metavar="LEVEL", help="From none and minimal up to max.")
@click.option("--max-cost", type=float, metavar="DOLLARS", help="Stop before spending more.")
@click.option("--mcp", multiple=True, metavar="SERVER", help="Use this MCP server's tools.")
def chat(
    name: str | None,
    model: str | None,
    system: str | None,
    reasoning_effort: str | None,
    max_cost: float | None,
    mcp: tuple[str, ...],
) -> None:
    """Chat in the terminal. With a NAME, the conversation is saved and resumed."""
    if not 0 <= (max_cost or 0) < math.inf:
        raise click.BadParameter(
            "expected dollars from 0 up, such as 0.5.", param_hint="--max-cost"
        )
    with Kernel() as kernel:
        tools = mcp_tools(kernel, mcp)
        if model is not None or Conversation(kernel, name).model is None:
            model = choose_model(kernel, model)
        conversation = Conversation(
            kernel,
            name,
            model=model,
            system=system,
            reasoning_effort=reasoning_effort,
            max_cost=max_cost,
            tools=tools,
            approve=partial(ask_approval, tools) if tools else None,
        )
        Chat(conversation).run()


@click.command()
@click.argument("name", required=False)
@json_option
def log(name: str | None, as_json: bool) -> None:
    """Show the journal of conversation NAME, or list the conversations."""
    try:
        names = conversation_names(kernel := Kernel())
    except SettingsError as error:
        click.echo(printable(f"{error}\nOnly the journals in files can be shown."), err=True)
        names = conversation_names(kernel := Kernel(discover=False))
    click.get_current_context().call_on_close(kernel.close)
    if name is None:
        if as_json:
            echo_json(names)
        else:
            click.echo(printable("\n".join(names)) or "None yet. `llmbay chat NAME` starts one.")
        return
    if name not in names:
        raise click.ClickException(f"There is no conversation {name!r}. `llmbay log` lists them.")
    conversation = Conversation(kernel, name)
    if as_json:
        echo_json(conversation.journal())
        return
    for entry in conversation.journal():
        click.echo(describe(entry))
    click.echo(describe_totals(conversation.totals))


def llmbay_commands() -> list[click.Command]:
    return [chat, log]
