"""The ledger's tables, and how attempts get into them.

Each attempt is added to its day's sums in the transaction that writes its row. Caps and most
reports read those sums, and so take no longer as the rows grow.
"""

import time
from collections.abc import Sequence
from typing import Any

import msgspec

from llmbay import Usage
from llmbay_database import Connection, Schema
from llmbay_tokens import Charge, total_cost

LABELS = ("day", "tenant", "route", "endpoint", "model", "outcome")
AMOUNTS = {
    "attempts": "BIGINT",
    "input_tokens": "BIGINT",
    "output_tokens": "BIGINT",
    "cached_tokens": "BIGINT",
    "cost": "DOUBLE PRECISION",
    "estimated_attempts": "BIGINT",
    "estimated_tokens": "BIGINT",
    "estimated_cost": "DOUBLE PRECISION",
    "unpriced_attempts": "BIGINT",
    "seconds": "DOUBLE PRECISION",
}
_COLUMNS = ", ".join(
    [
        *(f"{name} TEXT NOT NULL" for name in LABELS),
        *(f"{name} {kind} NOT NULL" for name, kind in AMOUNTS.items()),
    ]
)
_DAY_KEY = "tenant, day, route, endpoint, model, outcome"
SCHEMA = Schema(
    "usage",
    [
        [
            "CREATE TABLE llmbay_usage "
            f"(id TEXT PRIMARY KEY, time DOUBLE PRECISION NOT NULL, {_COLUMNS})",
            "CREATE INDEX llmbay_usage_by_time ON llmbay_usage (time)",
            f"CREATE TABLE llmbay_usage_days ({_COLUMNS}, PRIMARY KEY ({_DAY_KEY}))",
            "CREATE INDEX llmbay_usage_days_by_day ON llmbay_usage_days (day)",
            "CREATE TABLE llmbay_usage_holds (id TEXT PRIMARY KEY, tenant TEXT NOT NULL, "
            "route TEXT NOT NULL, endpoint TEXT NOT NULL, model TEXT NOT NULL, "
            "time DOUBLE PRECISION NOT NULL, dollars DOUBLE PRECISION NOT NULL, "
            "expires DOUBLE PRECISION NOT NULL)",
            "CREATE INDEX llmbay_usage_holds_by_tenant ON llmbay_usage_holds (tenant)",
        ]
    ],
)
_ADD_TO_DAY = f"ON CONFLICT ({_DAY_KEY}) DO UPDATE SET " + ", ".join(
    f"{name} = llmbay_usage_days.{name} + excluded.{name}" for name in AMOUNTS
)
_ROWS_IN_A_STATEMENT = 50  # within the 999 parameters of an old SQLite
# One value that the database refuses would keep every row behind it from being written.
_LONGEST_LABEL = 400  # bytes
LONGEST_TENANT = 800  # bytes, which holds any name that a call accepts
_MOST_OF_ANYTHING = 10**12
LOST = "lost"


class Attempt(msgspec.Struct):
    """What is noted on the request's path. It holds no text and no key."""

    id: str
    time: float
    tenant: str = ""
    route: str = ""
    endpoint: str = ""
    model: str = ""
    outcome: str = LOST
    seconds: float = 0
    charge: Charge | None = None
    """None if the attempt was free, or if nothing is known of it."""
    hold: str | None = None
    """The reservation that this row replaces."""
    count: int = 1
    """How many attempts the row stands for, which is more than one only if they are lost."""

    def labels(self) -> tuple[str, ...]:
        named = self.route, self.endpoint, self.model, self.outcome
        return day_of(self.time), storable(self.tenant, LONGEST_TENANT), *map(storable, named)

    def amounts(self) -> tuple[float, ...]:
        """In the order of `AMOUNTS`. What the server counted is kept apart from estimates."""
        usage = (self.charge and self.charge.spent.usage) or Usage(0, 0)
        dollars = self._dollars()
        counts = usage.input_tokens, usage.output_tokens, usage.cached_tokens
        read, written, cached, cost = map(_in_range, (*counts, dollars or 0))
        counted = (0, 0, 0, 0) if usage.estimated else (read, written, cached, cost)
        estimated = (1, read + written, cost) if usage.estimated else (0, 0, 0)
        return self.count, *counted, *estimated, self.count * (dollars is None), self.seconds

    def _dollars(self) -> float | None:
        if self.charge is None:
            return None if self.outcome == LOST else 0
        return total_cost([self.charge])


def add(connection: Connection, attempts: Sequence[Attempt]) -> None:
    """Write all or none. `Conflict` means that these very attempts are there already."""
    rows: list[tuple[Any, ...]] = []
    days: dict[tuple[str, ...], list[tuple[float, ...]]] = {}
    for attempt in attempts:
        labels, amounts = attempt.labels(), attempt.amounts()
        rows.append((attempt.id, attempt.time, *labels, *amounts))
        days.setdefault(labels, []).append(amounts)
    # In one order for all processes, or two could each wait for a row that the other has locked.
    sums = [(*labels, *map(sum, zip(*days[labels], strict=True))) for labels in sorted(days)]

    def write() -> None:
        insert(connection, "llmbay_usage", rows)
        insert(connection, "llmbay_usage_days", sums, _ADD_TO_DAY)
        release(connection, [attempt.hold for attempt in attempts if attempt.hold])
        _take_back_lost(connection, [each.id for each in attempts if each.hold == each.id])

    connection.atomically(write)


def lost_id(hold: str) -> str:
    return f"{hold}-lost"


def _take_back_lost(connection: Connection, holds: Sequence[str]) -> None:
    """A process that was cut off is taken for dead. Its real rows replace what was charged then."""
    if not holds:
        return
    those = f"FROM llmbay_usage WHERE id IN ({', '.join('?' * len(holds))})"
    ids, negated = list(map(lost_id, holds)), [f"-{name}" for name in AMOUNTS]
    for row in connection.query(f"SELECT id, {', '.join([*LABELS, *negated])} {those}", ids):
        insert(connection, "llmbay_usage_days", [row[1:]], _ADD_TO_DAY)
        connection.write("DELETE FROM llmbay_usage WHERE id = ?", [row[:1]])


def release(connection: Connection, holds: Sequence[str]) -> None:
    if holds:
        connection.write("DELETE FROM llmbay_usage_holds WHERE id = ?", [[hold] for hold in holds])


def insert(
    connection: Connection, table: str, rows: Sequence[Sequence[Any]], ending: str = ""
) -> None:
    for start in range(0, len(rows), _ROWS_IN_A_STATEMENT):
        some = rows[start : start + _ROWS_IN_A_STATEMENT]
        marks = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        values = [value for row in some for value in row]
        connection.write(f"INSERT INTO {table} VALUES {marks} {ending}", [values])


def day_of(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(moment))


def storable(label: str, longest: int = _LONGEST_LABEL) -> str:
    encoded = label.replace("\0", "").encode(errors="replace")
    return encoded[:longest].decode(errors="ignore")


def _in_range(amount: float) -> float:
    return min(amount, _MOST_OF_ANYTHING) if amount > 0 else 0
