"""`llmbay ask`: the answer goes to stdout, and the exit status says whether it is whole."""

import sys
from typing import Any

import click

lazy from llmbay import Kernel, Record, Reply, Stream

from . import _stdin
from ._completion import complete_model
from ._question import json_schema, question
from ._routes import choose_model
from ._terminal import echo_json, json_option, note, printable

_NOT_WHOLE = {
    "length": "The answer was cut off by the token limit. Raise --max-tokens, or ask for less.",
    "content_filter": "The answer was cut off by the provider's content filter.",
    "refusal": "The model refused to answer.",
    "tool_calls": "The model called a tool instead of answering, though it was offered none.",
}


@click.command()
@click.argument("prompt", nargs=-1)
@click.option(
    "-m",
    "--model",
    metavar="ROUTE/MODEL",
    shell_complete=complete_model,
    help="The model. Default: the `model` setting, else one whose key is set.",
)
@click.option("-s", "--system", help="The system prompt.")
@click.option(
    "-a",
    "--attach",
    "attachments",
    multiple=True,
    type=click.Path(readable=False),
    metavar="FILE|URL",
    help="An image, a PDF or a text file. May be repeated.",
)
@click.option(
    "--schema",
    type=click.Path(readable=False),
    metavar="FILE|JSON",
    help="Answer with JSON that fits this JSON Schema.",
)
@click.option("--max-tokens", type=click.IntRange(min=1), help="The limit on the answer's length.")
@click.option("-t", "--temperature", type=float, help="The sampling temperature.")
@click.option("--reasoning-effort", metavar="LEVEL", help="From none and minimal up to max.")
@json_option
def ask(
    prompt: tuple[str, ...],
    attachments: tuple[str, ...],
    schema: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Ask a model, and stream its answer.

    Piped text goes before PROMPT. A - among the words of PROMPT waits for stdin however long it
    takes. An answer that is not whole ends with status 1.
    """
    options["output"] = None if schema is None else json_schema(schema)
    words = " ".join(word for word in prompt if word != "-")
    piped = sys.stdin is not None and ("-" in prompt or not sys.stdin.isatty())
    gave_up = piped and bool(words) and "-" not in prompt and _stdin.is_abandoned()
    message = question(words, sys.stdin.buffer if piped and not gave_up else None, attachments)

    with Kernel(plugins=[_DelayNotices] if sys.stderr.isatty() else []) as kernel:
        options["model"] = choose_model(kernel, options["model"])
        if as_json or schema is not None:
            reply = kernel.complete(message, **options)
            echo_json(_summary(reply) if as_json else reply.output)
        else:
            with kernel.stream(message, **options) as stream:
                reply = _show(stream)
    if reply.finish_reason != "stop":
        raise click.ClickException(f"{_NOT_WHOLE[reply.finish_reason]} [{reply.finish_reason}]")
    if gave_up and _stdin.input_came_late():
        raise click.ClickException("Input came on stdin too late to be sent. Add - to wait for it.")


class _DelayNotices:
    """Tells a person at a terminal why nothing is happening."""

    def llmbay_record(self, record: Record) -> None:
        if record.kind in ("retry", "loading"):
            note(record.message)


def _show(stream: Stream) -> Reply:
    """A terminal gets safe text; a file or a pipe gets the model's own, in UTF-8."""
    at_terminal, last = sys.stdout.isatty(), "\n"
    try:
        for last in stream.text():
            click.echo(printable(last) if at_terminal else last.encode(), nl=False)
    finally:
        if not last.endswith("\n"):
            click.echo()
    return stream.reply


def _summary(reply: Reply) -> dict[str, object]:
    names = "text reasoning output model served_model finish_reason usage request_id cached"
    return {name: getattr(reply, name) for name in (*names.split(), "failed_attempts")}
