"""`llmbay status`: what a program started now would see."""

from typing import Any

import click
lazy import msgspec

lazy from llmbay import Kernel

from ._listings import echo_chain
from ._routes import best_of, endpoint_key_states
from ._terminal import echo_json, echo_table, json_option, one_line
lazy from ._check import check_routes


@click.command()
@click.option(
    "--check", is_flag=True, help="Send a tiny request on each route that has settings or a key."
)
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="How long --check waits for a route.",
)
@json_option
def status(check: bool, timeout: float, as_json: bool) -> None:
    """Show the routes, keys and middleware; with --check, try them."""
    with Kernel() as kernel:
        keys = kernel.run(endpoint_key_states(kernel.host))
        report = {"home": kernel.host.home, **msgspec.to_builtins(kernel.status())}
        for name, route in report["routes"].items():
            route["key"], route["key_fault"] = best_of(keys[name])
            for endpoint, key in zip(route["endpoints"], keys[name], strict=False):
                endpoint["key"], endpoint["key_fault"] = key
        if check:
            report["checks"] = kernel.run(check_routes(kernel.aio, keys, timeout))
    (echo_json if as_json else _show)(report)
    if not check:
        return
    failed = [name for name, outcome in report["checks"].items() if outcome.result == "failed"]
    if faulty := [*failed, *report["failed_plugins"], *report["refused"]]:
        raise click.ClickException(f"The check failed for: {', '.join(faulty)}.")
    if all(outcome.result == "skipped" for outcome in report["checks"].values()):
        raise click.ClickException(
            "No route has settings or a key, so nothing was tried. Export one of the keys above."
        )


def _show(report: dict[str, Any]) -> None:
    echo_table(
        [
            ("Home:", report["home"]),
            ("Model:", report["model"] or "not set"),
            ("Generation:", report["generation"]),
            ("Plugins:", ", ".join(report["plugins"]) or None),
            *(("Failed:", f"{name}: {why}") for name, why in report["failed_plugins"].items()),
            *(("Refused:", why) for why in report["refused"].values()),
            *(("Warning:", warning) for warning in report["warnings"]),
        ]
    )
    click.echo()
    rows = [
        (name, route["plugin"], each["base_url"], f"{each['api_key_env'] or ''} {each['key']}")
        for name, route in report["routes"].items()
        for each in route["endpoints"]
    ]
    echo_table([("ROUTE", "PLUGIN", "ENDPOINT", "KEY"), *rows])
    for name, route in report["routes"].items():
        for fault in filter(None, (each["key_fault"] for each in route["endpoints"])):
            click.echo(one_line(f"{name}: {fault}"))
    echo_chain(report["chain"])
    if "checks" in report:
        click.echo("\nChecks")
        for name, outcome in report["checks"].items():
            click.echo(one_line(f"{name}: {outcome.result}. {outcome.detail}"))
            if outcome.fix:
                click.echo(f"  Fix: {one_line(outcome.fix)}")
