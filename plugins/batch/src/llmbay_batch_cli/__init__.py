"""The `llmbay batch` command."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from llmbay_cli import echo_json, printable

if TYPE_CHECKING:
    from llmbay_batch import Summary

_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def llmbay_commands() -> list[click.Command]:
    return [batch]


def _read_schema(context: click.Context, option: click.Parameter, path: Path | None) -> Any:
    if path is None:
        return None
    try:
        schema = json.loads(path.read_bytes())
    except ValueError as error:
        raise click.BadParameter(f"{path} is not JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise click.BadParameter(f"{path} must hold a JSON Schema, which is an object.")
    return schema


@click.command()
@click.argument("source", type=_EXISTING_FILE)
@click.option(
    "-o",
    "--output",
    "destination",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The .jsonl, .csv or .tsv file for the answers.",
)
@click.option("-m", "--model", metavar="ROUTE/MODEL", help="Default: the model setting.")
@click.option("-s", "--system", help="A system prompt for every row.")
@click.option("-t", "--template", help="Make each prompt from the row: 'Translate: {review}'.")
@click.option(
    "--schema",
    "output",
    type=_EXISTING_FILE,
    callback=_read_schema,
    help="A JSON Schema that each answer must follow.",
)
@click.option("--max-tokens", type=int, help="The longest answer.")
@click.option("--temperature", type=float, help="The sampling temperature.")
@click.option("--reasoning-effort", metavar="LEVEL", help="Such as none, low or high.")
@click.option(
    "-c",
    "--concurrency",
    type=click.IntRange(min=1),
    default=8,
    show_default=True,
    help="Calls in flight.",
)
@click.option("--mix", is_flag=True, help="Keep finished rows that were made with other options.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
def batch(source: Path, destination: Path, as_json: bool, **options: Any) -> None:
    """Answer every row of a JSONL or CSV file.

    Each row of SOURCE has a `prompt`, or the fields that --template names. Run the command
    again to go on after an interruption, or to try failed rows again. Finished rows are kept.
    The exit status is 1 if a row failed.
    """
    from llmbay import Kernel
    from llmbay_batch import BatchError, complete_file

    try:
        with Kernel() as kernel, _progress_bar() as show:
            summary = complete_file(kernel, source, destination, progress=show, **options)
    except BatchError as error:
        for line in str(error).split("\n"):  # one for each bad row
            click.echo(f"Error: {printable(line)}", err=True)
        raise click.exceptions.Exit(1) from None
    except KeyboardInterrupt:
        click.echo("Interrupted. Run the same command again to go on.", err=True)
        raise
    if as_json:
        echo_json(dataclasses.asdict(summary))
    else:
        click.echo(printable("\n".join(_report(summary))), err=True)
    if summary.failed:
        raise click.exceptions.Exit(1)


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[Summary], None]]:
    from tqdm import tqdm

    with contextlib.ExitStack() as stack:
        bar = None

        def show(summary: Summary) -> None:
            nonlocal bar
            if bar is None:
                if summary.unsent_fields:
                    names = printable(", ".join(summary.unsent_fields))
                    click.echo(f"Copied to the output, and not sent: {names}.", err=True)
                bar = stack.enter_context(
                    tqdm(total=summary.rows, initial=summary.skipped, unit="row", disable=None)
                )
            elif not bar.disable:
                bar.set_postfix_str(f"{summary.failed:,} failed, {_spent(summary)}", refresh=False)
                bar.update()

        yield show


def _spent(summary: Summary) -> str:
    if not summary.unpriced:
        price = f"${summary.cost:,.4f}"
    else:
        price = f"over ${summary.cost:,.4f}" if summary.cost else "cost unknown"
    return f"{summary.input_tokens + summary.output_tokens:,} tokens, {price}"


def _report(summary: Summary) -> Iterator[str]:
    yield (
        f"Rows: {summary.answered:,} answered, {summary.failed:,} failed, "
        f"{summary.skipped:,} finished earlier. This run: {_spent(summary)}."
    )
    if summary.unfinished:
        yield f"Answers cut off, filtered or refused: {summary.unfinished:,}. See finish_reason."
    if summary.failed:
        yield f"The first failure was on {summary.first_failure}"
        yield "Run the same command again to try the failed rows."
