"""Reserve a capped tenant's spending in the database, before anything is sent.

A hold counts against the cap until its attempt's row replaces it. Its process keeps renewing it,
so one that has run out belongs to a process that died.
"""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec

from llmbay import LLMError, Spent, Usage
from llmbay_database import Conflict, Connection
from llmbay_tokens import Charge

from ._settings import Cap
from ._tables import Attempt, add, day_of, insert, lost_id

_WAIT_FOR_OTHERS = 1.0  # seconds
_ROUNDING = 1e-12  # dollars; a sum of floats must not refuse a call that fits exactly
# One statement, so that it sees either an attempt's hold or its row, and never both or neither.
_SPENDING = """
SELECT
    COALESCE(SUM(CASE WHEN day = ? THEN cost + estimated_cost END), 0),
    COALESCE(SUM(cost + estimated_cost), 0),
    (SELECT COALESCE(SUM(dollars), 0) FROM llmbay_usage_holds WHERE tenant = ?)
FROM llmbay_usage_days WHERE tenant = ? AND day >= ?
"""


class Hold(msgspec.Struct, frozen=True):
    attempt: Attempt
    cap: Cap
    dollars: float
    """What the attempt's input is expected to cost."""


def reserve(connection: Connection, holds: Sequence[Hold], lease: float) -> list[LLMError | None]:
    """For each, None if it was granted, or else why not."""
    by_tenant: dict[str, list[Hold]] = {}
    for hold in holds:
        by_tenant.setdefault(hold.attempt.labels()[1], []).append(hold)

    def decide() -> list[LLMError | None]:
        now, granted = time.time(), []
        refusals: dict[str, LLMError] = {}
        today = day_of(now)
        for tenant, asked in by_tenant.items():
            parameters = today, tenant, tenant, f"{today[:7]}-01"
            [(in_day, in_month, held)] = connection.query(_SPENDING, parameters)
            for hold in asked:
                attempt = hold.attempt
                if refusal := _refusal(hold, in_day, in_month, held, now):
                    refusals[attempt.id] = refusal
                    continue
                held += hold.dollars
                place = attempt.labels()[1:5]
                granted.append((attempt.id, *place, attempt.time, hold.dollars, now + lease))
        insert(connection, "llmbay_usage_holds", granted)
        return [refusals.get(hold.attempt.id) for hold in holds]

    return connection.atomically(decide, [f"usage of {tenant}" for tenant in by_tenant])


def renew(connection: Connection, ids: Collection[str], lease: float) -> None:
    if ids:
        rows = [(time.time() + lease, each) for each in ids]
        connection.write("UPDATE llmbay_usage_holds SET expires = ? WHERE id = ?", rows)


def write_off_expired(connection: Connection) -> None:
    """Those attempts were probably sent, so each is charged for its input, as an estimate."""
    expired = connection.query(
        "SELECT id, time, tenant, route, endpoint, model, dollars FROM llmbay_usage_holds "
        "WHERE expires < ? ORDER BY id LIMIT 1000",
        [time.time()],
    )
    lost = []
    for hold, began, tenant, route, endpoint, model, dollars in expired:
        spent = Spent(model, Usage(0, 0, estimated=True))
        charge = Charge(spent, datetime.fromtimestamp(began, UTC), dollars)
        lost.append(
            Attempt(lost_id(hold), began, tenant, route, endpoint, model, charge=charge, hold=hold)
        )
    if lost:
        with suppress(Conflict):  # another process was quicker
            add(connection, lost)


def refused(message: str, retry_after: float | None = None) -> LLMError:
    error = LLMError(message, code="quota", retry_after=retry_after)
    error.reached_server = False
    return error


def _refusal(
    hold: Hold, in_day: float, in_month: float, held: float, now: float
) -> LLMError | None:
    periods = [("month", hold.cap.per_month, in_month), ("day", hold.cap.per_day, in_day)]
    caps = [(period, most, spent) for period, most, spent in periods if most is not None]
    tenant = hold.attempt.tenant
    for period, most, spent in caps:
        if spent + hold.dollars > most + _ROUNDING:
            return refused(
                f"Tenant {tenant!r} has spent ${spent:.6g} of its ${most:g} for the {period}, "
                f"and this call's input would cost about ${hold.dollars:.2g}. Nothing was sent. "
                f"Raise the cap, or wait for the next {period} (UTC).",
                _end_of(period, now) - now,
            )
    for period, most, spent in caps:
        if spent + held + hold.dollars > most + _ROUNDING:
            return refused(
                f"Calls in flight have reserved what tenant {tenant!r} has left of its ${most:g} "
                f"for the {period}. Nothing was sent. Try again when they have ended.",
                _WAIT_FOR_OTHERS,
            )
    return None


def _end_of(period: str, now: float) -> float:
    today = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if period == "day":
        return (today + timedelta(days=1)).timestamp()
    return (today.replace(day=1) + timedelta(days=31)).replace(day=1).timestamp()
