"""`llmbay config`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import click

from llmbay_cli import echo_json, printable

if TYPE_CHECKING:
    from llmbay_settings_file import Config


def llmbay_commands() -> list[click.Command]:
    return [config]


def _config() -> Config:
    from llmbay_settings_file import Config

    return Config()


def _warn_of_other_faults(file: Config) -> None:
    for fault in file.faults():
        click.echo(printable(f"Saved, but this is still to be mended: {fault}"), err=True)


def _masked(value: Any) -> Any:
    """Without the password that a URL, such as a Redis server's, may carry."""
    if isinstance(value, dict):
        return {name: _masked(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_masked(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"(?<=://)[^/]*(?=@)|(?<=[?&]password=)[^&]*", "***", value)
    return value


@click.group()
def config() -> None:
    """Read and change settings.yaml. Running programs follow at once."""


@config.command("get")
@click.argument("field", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, also for text.")
def get(field: str | None, as_json: bool) -> None:
    """Print what the file says of FIELD, or all that it says."""
    absent = object()
    value = _masked(_config().get(field or (), absent))
    if value is absent:
        raise click.ClickException(f"{field} is not in the settings file.")
    if isinstance(value, str | int | float) and not (as_json or isinstance(value, bool)):
        click.echo(printable(str(value)))
    else:
        echo_json(value)


@config.command("set", context_settings={"ignore_unknown_options": True})  # such as -1
@click.argument("pairs", nargs=-1, required=True, metavar="FIELD VALUE [FIELD VALUE]...")
def set_(pairs: tuple[str, ...]) -> None:
    """Set fields, all in one step: llmbay config set retry.max_retries 8

    A value that starts with [, { or a quote is read as YAML. An invalid one changes nothing.
    """
    from llmbay_files import parse_value

    if len(pairs) % 2:
        raise click.UsageError("Give a value after each field, with a space between them.")
    file = _config()
    file.update(dict(zip(pairs[::2], map(parse_value, pairs[1::2]), strict=True)))
    _warn_of_other_faults(file)


@config.command()
@click.argument("field")
def unset(field: str) -> None:
    """Remove FIELD, so that its default applies."""
    file = _config()
    if file.unset(field):
        _warn_of_other_faults(file)
    else:
        click.echo(printable(f"{field} is not in the settings file."), err=True)


@config.command()
def path() -> None:
    """Print where the file is, or would be."""
    click.echo(_config().path)


@config.command()
def schema() -> None:
    """Print a JSON Schema of the installed sections, for editors."""
    echo_json(_config().schema())
