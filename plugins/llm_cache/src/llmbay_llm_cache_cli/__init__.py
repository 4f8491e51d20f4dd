"""The `llmbay cache` commands."""

import click

from llmbay_cli import echo_json, json_option
lazy from llmbay import Kernel
lazy from llmbay_llm_cache import clear_cache


@click.group()
def cache() -> None:
    """Manage stored replies."""


@cache.command()
@json_option
def clear(as_json: bool) -> None:
    """Remove the cached replies. Recordings stay.

    Programs that are running see the change at once.
    """
    with Kernel() as kernel:
        cleared = clear_cache(kernel)
    if as_json:
        return echo_json(cleared)
    click.echo(f"Replies removed: {cleared.removed}")
    if cleared.recordings_kept:
        click.echo(f"Recordings kept: {cleared.recordings_kept}. They go only with their file.")


def llmbay_commands() -> list[click.Command]:
    return [cache]
