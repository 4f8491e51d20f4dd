"""`llmbay config`."""

from collections.abc import Iterable

import click

from llmbay_cli import echo_json, json_option, printable
lazy from llmbay_settings_file import Config, typed_value


def llmbay_commands() -> list[click.Command]:
    return [config]


def _config() -> Config:
    return Config()


def _report(file: Config, notes: Iterable[str]) -> None:
    for note in (*notes, *(f"This is still to be mended: {fault}" for fault in file.faults())):
        click.echo(printable(note), err=True)


@click.group()
def config() -> None:
    """Read and change settings.yaml. Running programs follow at once."""


@config.command("get")
@click.argument("field", required=False)
@json_option
def get(field: str | None, as_json: bool) -> None:
    """Print what the file says of FIELD, or all that it says. Secrets appear as ***."""
    absent = object()
    value = _config().get(field or (), absent, mask=True)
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
    if len(pairs) % 2:
        raise click.UsageError("Give a value after each field, with a space between them.")
    file = _config()
    values = map(typed_value, pairs[::2], pairs[1::2], strict=True)
    _report(file, file.update(dict(zip(pairs[::2], values, strict=True))))


@config.command()
@click.argument("fields", nargs=-1, required=True, metavar="FIELD...")
def unset(fields: tuple[str, ...]) -> None:
    """Remove fields, all in one step, so that their defaults apply."""
    file = _config()
    _report(file, file.unset(*fields))


@config.command()
def path() -> None:
    """Print where the file is, or would be."""
    click.echo(_config().path)


@config.command()
def schema() -> None:
    """Print a JSON Schema of the installed sections, for editors."""
    echo_json(_config().schema())
