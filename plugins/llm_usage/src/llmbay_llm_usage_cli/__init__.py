"""`llmbay usage`. The kernel is imported inside the command, so that `--help` stays instant."""

import csv
import io
import re
from datetime import UTC, date, datetime, timedelta
from typing import Any

import click
lazy from msgspec.structs import asdict

from llmbay_cli import echo_json, echo_table, json_option, printable
lazy from llmbay import Kernel
lazy from llmbay_database import DatabaseError
lazy from llmbay_llm_usage import Total, totals

_AGO = re.compile(r"(\d{1,5}) *(h|hours?|d|days?|w|weeks?)(?: ago)?")
_UNITS = {"h": "hours", "d": "days", "w": "weeks"}
_NAMED_DAYS = {"today": 0, "yesterday": 1}
# A spreadsheet that splits on semicolons or tabs starts a cell after one of those too.
_BEFORE_A_FORMULA = re.compile(r'(^|[;\t\n])(?=[\s"]*[=@+\-＝＠＋－])')
_ALWAYS_SHOWN = ("attempts", "input_tokens", "output_tokens", "cost")
_SHOWN_IF_ANY = ("estimated_attempts", "estimated_cost", "unpriced_attempts")


def llmbay_commands() -> list[click.Command]:
    return [usage]


def _moment(ctx: click.Context, parameter: click.Parameter, given: str | None) -> date | None:
    if given is None:
        return None
    text, now = given.strip().lower(), datetime.now(UTC)
    if text in _NAMED_DAYS:
        return now.date() - timedelta(days=_NAMED_DAYS[text])
    if ago := _AGO.fullmatch(text):
        return now - timedelta(**{_UNITS[ago[2][0]]: int(ago[1])})
    try:
        return datetime.fromisoformat(f"{text}-01" if len(text) == 7 else text.upper())
    except ValueError:
        raise click.BadParameter(
            "write today, yesterday, 12h, 7d, 2027-01, 2027-01-31 or 2027-01-31T09:00+01:00"
        ) from None


@click.command()
@click.option("--since", callback=_moment, help="Such as yesterday, 7d or 2027-01-31, in UTC.")
@click.option("--until", callback=_moment, help="The first moment to leave out.")
@click.option(
    "--by",
    multiple=True,
    help="tenant, route, endpoint, model (the default), outcome, day or month. Repeat it for more.",
)
@click.option("--tenant", help="Count only this tenant.")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
def usage(
    since: date | None,
    until: date | None,
    by: tuple[str, ...],
    tenant: str | None,
    as_json: bool,
    as_csv: bool,
) -> None:
    """Add up the tokens and the cost in the usage ledger."""
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, not both.")
    groups = list(dict.fromkeys(" ".join(by).lower().replace(",", " ").split())) or ["model"]
    with Kernel() as kernel:
        try:
            found = totals(kernel, by=groups, since=since, until=until, tenant=tenant)
        except ValueError as error:
            raise click.UsageError(printable(str(error))) from None
        except DatabaseError as error:
            raise click.ClickException(str(error)) from None
    rows = [row.pop("group") | row for row in map(asdict, found)]
    if as_json:
        echo_json(rows)
    elif as_csv:
        _echo_csv([*groups, *Total.__struct_fields__[1:]], rows)
    elif rows:
        _echo_table(groups, rows)
    else:
        click.echo(
            "No usage is recorded for that. The ledger needs `usage: {enabled: true}` or a cap."
        )


def _echo_csv(columns: list[str], rows: list[dict[str, Any]]) -> None:
    def cell(value: object) -> object:
        if isinstance(value, str):
            return _BEFORE_A_FORMULA.sub(r"\1'", printable(value))
        return f"{value:.12f}".rstrip("0").rstrip(".") if isinstance(value, float) else value

    text = io.StringIO()
    csv.writer(text).writerows([columns, *([cell(row[name]) for name in columns] for row in rows)])
    click.echo(text.getvalue().encode(), nl=False)


def _echo_table(groups: list[str], rows: list[dict[str, Any]]) -> None:
    names = [*_ALWAYS_SHOWN, *(name for name in _SHOWN_IF_ANY if any(row[name] for row in rows))]
    total: dict[str, Any] = dict.fromkeys(groups, "") | {groups[0]: "(total)"}
    total |= {name: sum(row[name] for row in rows) for name in names}

    def amount(row: dict[str, Any], name: str) -> str:
        if name == "cost" and not row[name] and row.get("unpriced_attempts"):
            return "unknown"
        return f"${row[name]:,.6f}" if name.endswith("cost") else f"{row[name]:,}"

    lines = [
        [*(row[name] for name in groups), *(amount(row, name) for name in names)]
        for row in [*rows, total]
    ]
    echo_table([[name.replace("_", " ").upper() for name in [*groups, *names]], *lines])
