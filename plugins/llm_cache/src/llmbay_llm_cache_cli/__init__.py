"""The `llmbay cache` commands."""

from __future__ import annotations

import click


@click.group()
def cache() -> None:
    """Manage stored replies."""


@cache.command()
def clear() -> None:
    """Remove every stored reply.

    Programs that are running see the change at once.
    """
    from llmbay import Kernel
    from llmbay_llm_cache import clear_cache

    with Kernel() as kernel:
        click.echo(f"Replies removed: {clear_cache(kernel)}")


def llmbay_commands() -> list[click.Command]:
    return [cache]
