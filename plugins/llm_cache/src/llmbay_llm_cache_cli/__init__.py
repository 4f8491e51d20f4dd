"""The `llmbay cache` commands."""

from __future__ import annotations

import click

from llmbay_cli import echo_json, json_option


@click.group()
def cache() -> None:
    """Manage stored replies."""


@cache.command()
@json_option
def clear(as_json: bool) -> None:
    """Remove the cached replies. Recordings stay.

    Programs that are running see the change at once.
    """
    from llmbay import Kernel
    from llmbay_llm_cache import clear_cache

    with Kernel() as kernel:
        cleared = clear_cache(kernel)
    if as_json:
        return echo_json(cleared)
    click.echo(f"Replies removed: {cleared.removed}")
    if cleared.recordings_kept:
        click.echo(f"Recordings kept: {cleared.recordings_kept}. They go only with their file.")


def llmbay_commands() -> list[click.Command]:
    return [cache]
