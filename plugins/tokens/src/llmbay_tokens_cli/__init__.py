"""`llmbay tokens`. The kernel is imported inside the command, so that `--help` stays instant."""

import contextlib
import sys
from typing import Any

import click
lazy from msgspec.structs import asdict

from llmbay_cli import echo_json, json_option, printable
lazy from llmbay import Document, Image, Kernel, LLMError, Message
lazy from llmbay_tokens import count, count_text

_MOST_BYTES = 64 * 2**20


def llmbay_commands() -> list[click.Command]:
    return [tokens]


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option("-m", "--model", "models", multiple=True, help="ROUTE/MODEL. Repeat it to compare.")
@click.option("--tokenizer", help="An encoding, hub repository or folder to count with instead.")
@json_option
def tokens(
    files: tuple[str, ...], models: tuple[str, ...], tokenizer: str | None, as_json: bool
) -> None:
    """Count the tokens of files, or of stdin. No model is called.

    Each file is counted alone, and then all as one prompt with the model's framing.
    """
    if not files and sys.stdin.isatty():
        raise click.UsageError("Name a file, or pipe text in.")
    contents = [(click.format_filename(name), _read(name)) for name in files or ["-"]]
    with Kernel() as kernel:
        chosen = models or [kernel.host.generation.model]
        reports = [_report(kernel, contents, model, tokenizer) for model in chosen]
    if as_json:
        return echo_json(reports)
    for report in reports:
        how = "exact" if report["exact"] else f"estimate: {report['reason']}"
        used = "" if report["tokenizer"] == "estimate" else f"{report['tokenizer']}, "
        lines = [
            f"{report['model'] or 'no model set'} ({used}{how})",
            *(f"{file['tokens']:>11,}  {file['name']}" for file in report["files"]),
            f"{report['tokens']:>11,}  as one prompt",
        ]
        click.echo(printable("\n".join(lines)))


def _report(
    kernel: Kernel,
    contents: list[tuple[str, str | Image | Document]],
    model: str | None,
    tokenizer: str | None,
) -> dict[str, Any]:
    files = []
    for name, content in contents:
        if isinstance(content, str):
            alone = count_text(kernel, content, model=model, tokenizer=tokenizer)
        else:
            alone = count(kernel, Message.user(content), model=model, tokenizer=tokenizer)
        files.append({"name": name, "tokens": alone.tokens, "exact": alone.exact})
    text = "\n\n".join(content for _, content in contents if isinstance(content, str))
    media = [content for _, content in contents if not isinstance(content, str)]
    whole = count(kernel, Message.user(*media, text), model=model, tokenizer=tokenizer)
    return {"model": model, **asdict(whole), "files": files}


def _read(name: str) -> str | Image | Document:
    with click.open_file(name, "rb") as file:
        content: bytes = file.read(_MOST_BYTES + 1)
    shown = printable(click.format_filename(name))
    if len(content) > _MOST_BYTES:
        raise click.ClickException(f"{shown} is over {_MOST_BYTES >> 20} MiB. Count a part of it.")
    with contextlib.suppress(LLMError):
        return (Document if content.startswith(b"%PDF-") else Image).load(content)
    with contextlib.suppress(UnicodeDecodeError):
        if b"\0" not in content:  # UTF-16 with no byte order mark would decode, and miscount.
            return content.decode("utf-8-sig")
    raise click.ClickException(
        f"{shown} is not UTF-8 text, an image or a PDF. If it is text, save it as UTF-8."
    )
