"""`llmbay routes explain`. The kernel is imported inside it, so that `--help` stays instant."""

import sys

import click

from llmbay_cli import echo_json, json_option, printable
lazy import llmbay_llm_router
lazy from llmbay import Document, Image, Kernel, Message, Tool


def llmbay_commands() -> list[click.Command]:
    return [click.Group("routes", [explain])]


@click.command()
@click.argument("task")
@click.argument("prompt", default="Hello")
@click.option("--tools", is_flag=True, help="The request has tools.")
@click.option("--images", is_flag=True, help="The request has an image.")
@click.option("--documents", is_flag=True, help="The request has a PDF.")
@click.option("--schema", is_flag=True, help="The request asks for structured output.")
@click.option("--reasoning-effort", metavar="LEVEL", help="The request's reasoning_effort.")
@click.option("--max-tokens", type=int, help="The request's max_tokens.")
@json_option
def explain(
    task: str,
    prompt: str,
    tools: bool,
    images: bool,
    documents: bool,
    schema: bool,
    reasoning_effort: str | None,
    max_tokens: int | None,
    as_json: bool,
) -> None:
    """Show which model a task would choose, and why.

    TASK is task/NAME. No model is called. A PROMPT of - is read from stdin,
    to see which windows hold it.
    """
    if prompt == "-":
        prompt = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    parts: list[str | Image | Document] = [prompt]
    if images:
        parts.append(Image("data:image/png;base64,"))
    if documents:
        parts.append(Document.load(b"%PDF-"))
    with Kernel() as kernel:
        candidates = llmbay_llm_router.explain(
            kernel,
            Message.user(*parts),
            model=task if "/" in task else f"task/{task}",
            tools=[Tool("example")] if tools else None,
            output={"type": "object"} if schema else None,
            reasoning_effort=reasoning_effort,
            max_tokens=max_tokens,
        )
    chosen = candidates[0] if candidates[0].usable else None
    if as_json:
        echo_json({"chosen": chosen and chosen.model, "candidates": candidates})
    else:
        for candidate in candidates:
            place = "chosen" if candidate is chosen else "fallback" if candidate.usable else "no"
            click.echo(printable(f"{place:<8}  {candidate}"))
    if chosen is None:
        raise click.ClickException(printable(f"No model of {task} can take such a request."))
