"""Add up the ledger, from the days' sums where it can and from single rows where it must."""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any

import msgspec

from llmbay_database import Connection

from ._tables import AMOUNTS, LABELS, LONGEST_TENANT, day_of, storable

GROUPS = (*LABELS, "month")
"""What a report can be grouped by."""
_DAY = 86_400  # seconds
_END_OF_TIME = 2_900_000 * _DAY


class Total(msgspec.Struct, frozen=True):
    """One group's sums. Tokens and cost are the servers' counts, with estimates kept apart."""

    group: dict[str, str | None]
    """The value of each key that was grouped by."""
    attempts: int
    """Retries, repairs, failovers and summaries too. A hit in the cache is none."""
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost: float
    """US dollars."""
    estimated_attempts: int
    """Those that were billed, but for which no counts came."""
    estimated_tokens: int
    estimated_cost: float
    unpriced_attempts: int
    """Those whose cost is unknown, and so is in neither sum of dollars."""
    seconds: float
    """The attempts' latency, added up."""


def add_up(
    connection: Connection,
    by: Sequence[str],
    since: date | None,
    until: date | None,
    tenant: str | None,
) -> list[Total]:
    start = 0 if since is None else _timestamp(since)
    end = _END_OF_TIME if until is None else _timestamp(until)
    whole_start = min(-(-start // _DAY) * _DAY, end)
    whole_end = max(end // _DAY * _DAY, whole_start)
    parts: list[tuple[str, str, Any, Any]] = [
        ("llmbay_usage_days", "day", day_of(whole_start), day_of(whole_end)),
        ("llmbay_usage", "time", start, whole_start),
        ("llmbay_usage", "time", whole_end, end),
    ]
    of_tenant = [] if tenant is None else [storable(tenant, LONGEST_TENANT)]
    source = " UNION ALL ".join(
        f"SELECT {', '.join([*LABELS, *AMOUNTS])} FROM {table} WHERE {column} >= ? AND {column} < ?"
        + " AND tenant = ?" * len(of_tenant)
        for table, column, _, _ in parts
    )
    groups = ["substr(day, 1, 7)" if name == "month" else name for name in by]
    sums = [f"CAST(COALESCE(SUM({name}), 0) AS {kind})" for name, kind in AMOUNTS.items()]
    grouping = f"GROUP BY {', '.join(groups)}" if by else ""
    rows = connection.query(
        f"SELECT {', '.join([*groups, *sums])} FROM ({source}) AS parts {grouping}",
        [value for _, _, low, high in parts for value in (low, high, *of_tenant)],
    )
    return [_total(by, row) for row in sorted(rows) if row[len(by)]]


def _total(by: Sequence[str], row: Sequence[Any]) -> Total:
    group = {name: value or None for name, value in zip(by, row, strict=False)}
    return Total(group, *(round(amount, 12) for amount in row[len(by) :]))


def _timestamp(moment: date) -> float:
    """A date, or a time without a zone, is in UTC."""
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return min(max(seconds, 0), _END_OF_TIME)
