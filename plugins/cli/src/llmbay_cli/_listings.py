"""`llmbay models` and `llmbay plugins`."""

from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from typing import Any

import click

lazy from llmbay import Kernel, ModelInfo, Status

from ._plugins import Commands
from ._terminal import echo_json, echo_table, json_option, note

_ABILITIES = ("tools", "images", "documents", "schema")


@click.command()
@click.argument("route", required=False)
@click.option("--offline", is_flag=True, help="List what is known, and ask no endpoint.")
@json_option
def models(route: str | None, offline: bool, as_json: bool) -> None:
    """List the models of one route, or of all."""
    with Kernel() as kernel:
        found = [_described(info) for info in kernel.models(route, ask=not offline)]
    if as_json:
        echo_json(found)
    elif found:
        echo_table([("MODEL", "WINDOW", "MAX OUTPUT", "TAKES"), *map(_model_row, found)])
    else:
        note("No models are known. Any ROUTE/MODEL can still be asked; see `llmbay status`.")


def _described(info: ModelInfo) -> dict[str, Any]:
    shown = ("context_window", "max_input", "max_output", *_ABILITIES, "efforts")
    facts = info.facts.model_dump(by_alias=True, include={*shown, "json_schema"})
    return {"model": info.model, "listed": info.listed, **facts}


def _model_row(model: Mapping[str, Any]) -> tuple[object, ...]:
    takes = ", ".join(ability for ability in _ABILITIES if model[ability])
    return model["model"], model["context_window"], model["max_output"], takes or None


@click.command()
@json_option
@click.pass_obj
def plugins(commands: Commands, as_json: bool) -> None:
    """List the installed plugins, and the middleware in order."""
    with Kernel() as kernel:
        status = kernel.status()
    found = [*_installed("llmbay", status), *_installed("llmbay.cli", commands)]
    if as_json:
        return echo_json({"plugins": found, "chain": status.chain})
    rows = [
        (
            plugin["name"] + (" (commands)" if plugin["group"] == "llmbay.cli" else ""),
            plugin["distribution"],
            plugin["version"],
            f"failed: {plugin['error']}" if plugin["error"] else "ok",
        )
        for plugin in found
    ]
    echo_table([("PLUGIN", "DISTRIBUTION", "VERSION", "STATE"), *rows])
    echo_chain(status.chain)


def _installed(group: str, loaded: Status | Commands) -> Iterator[dict[str, Any]]:
    for entry in sorted(metadata.entry_points(group=group), key=lambda entry: entry.name):
        yield {
            "name": entry.name,
            "group": group,
            "distribution": entry.dist and entry.dist.name,
            "version": entry.dist and entry.dist.version,
            "error": loaded.failed_plugins.get(entry.name),
        }


def echo_chain(chain: Mapping[str, Sequence[str]]) -> None:
    click.echo("\nMiddleware that is on, outermost first")
    echo_table((f"{stage}:", " > ".join(names) or None) for stage, names in chain.items())
