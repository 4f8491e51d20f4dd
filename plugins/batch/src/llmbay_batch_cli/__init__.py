"""The `llmbay batch` command."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
lazy import asyncio

import click
lazy from tqdm import tqdm

from llmbay_cli import choose_model, echo_json, json_option, json_schema, printable
lazy from llmbay import Kernel
lazy from llmbay_batch import BatchError, NoModelError, Summary, complete_file


def llmbay_commands() -> list[click.Command]:
    return [batch]


@click.command()
@click.argument("source", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "-o",
    "--output",
    "destination",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The .jsonl, .csv or .tsv file for the answers.",
)
@click.option(
    "-m",
    "--model",
    metavar="ROUTE/MODEL",
    help="Default: the `model` setting, else one whose key is set.",
)
@click.option("-s", "--system", help="A system prompt for every row.")
@click.option("--template", help="Make each prompt from the row: 'Translate: {review}'.")
@click.option("--encoding", metavar="NAME", help="SOURCE's, such as cp1252. Default: UTF-8.")
@click.option(
    "--quoting",
    type=click.Choice(["csv", "none"]),
    help="Whether a table's quotes enclose cells (csv) or are plain text (none).",
)
@click.option("--sheet", metavar="NAME", help="The sheet to read, if several would do.")
@click.option(
    "--schema",
    type=click.Path(readable=False),
    metavar="FILE|JSON",
    help="A JSON Schema that each answer must follow.",
)
@click.option("--max-tokens", type=int, help="The longest answer.")
@click.option("-t", "--temperature", type=float, help="The sampling temperature.")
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
@json_option
def batch(
    source: Path, destination: Path, schema: str | None, as_json: bool, **options: Any
) -> None:
    """Answer every row of a CSV, TSV, Excel, JSONL or JSON file.

    Each row of SOURCE has a `prompt`, or the fields that --template names. Run the command
    again to go on after an interruption, or to try failed rows again. Finished rows are kept.
    The exit status is 1 if a row failed or its answer is not whole.
    """
    options["output"] = None if schema is None else json_schema(schema)
    try:
        with Kernel() as kernel, _progress_bar() as show:
            try:
                options["model"] = choose_model(kernel, options["model"])
            except click.UsageError:
                raise
            except click.ClickException as error:
                no_model = error  # which is no fault if every row names its own
            # On this thread, since a trip here for each row's progress would add half to its cost.
            job = complete_file(kernel.aio, source, destination, progress=show, **options)
            summary = asyncio.run(job)
    except NoModelError:
        raise no_model from None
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
    if summary.failed or summary.unfinished:
        raise click.exceptions.Exit(1)


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[Summary], None]]:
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
        yield "To ask again, delete those records and add, say, --mix and a higher --max-tokens."
    if summary.failed:
        yield f"The first failure was on {summary.first_failure}"
        yield "Run the same command again to try the failed rows."
