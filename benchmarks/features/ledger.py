"""The usage ledger at 100,000 rows and at a million: writing, caps, reports and start-up.

Each of 10,000 tenants has one row a day. That is the hardest case, since no two rows share a sum.
"""

import contextlib
import os
import random
import resource
import sqlite3
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from scale import CALLS, PRICED, at_once, in_turn, started, timed

from llmbay_llm_usage import totals

TENANTS = [f"tenant-{number}" for number in range(10_000)]
LEDGER = {"instant": PRICED, "usage": {"enabled": True}}
CAPPED = {"instant": PRICED, "usage": {"default_cap": {"per_day": 5, "per_month": 100}}}
REPORTS = [
    "--by model",
    "--by tenant",
    "--by day --csv",
    "--since 36h --by tenant --json",
    "--tenant tenant-7 --by day",
    "--since 7d --by tenant,day --csv",
]


def fill(home, days):
    """Make today's rows with calls, and copy them to the days before."""
    with started(LEDGER, home) as kernel:
        at_once(kernel, TENANTS)
    path = Path(home, "usage", "usage.sqlite")
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TEMP TABLE copy AS SELECT * FROM llmbay_usage")
        names = [row[1] for row in database.execute("PRAGMA table_info(llmbay_usage_days)")]
        for _ in range(1, days):
            database.execute(
                "UPDATE copy SET time = time - 86400, day = date(day, '-1 day'), "
                "id = date(day, '-1 day') || rowid"
            )
            database.execute("INSERT INTO llmbay_usage SELECT * FROM copy")
            database.execute(f"INSERT INTO llmbay_usage_days SELECT {', '.join(names)} FROM copy")


def calls(name, settings, home):
    callers = random.choices(TENANTS, k=CALLS)

    def written(run):
        run(kernel, callers)
        totals(kernel, tenant="nobody")  # This waits for the rows.

    with timed(f"{name}_start", started, settings, home) as kernel:
        timed(f"{name}_sync", written, in_turn, each=CALLS)
        timed(f"{name}_async", written, at_once, each=CALLS)
        week = datetime.now(UTC) - timedelta(days=7)
        timed(f"{name}_totals_of_a_week", lambda: totals(kernel, by="day", since=week))


def report(rows, options, home):
    def children_cpu():
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return used.ru_utime + used.ru_stime

    began, command = children_cpu(), [sys.executable, "-m", "llmbay", "usage", *options.split()]
    environment = os.environ | {"LLMBAY_HOME": home}
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    print(f"{rows}_rows llmbay usage {options}  {children_cpu() - began:.2f} s CPU", flush=True)


if __name__ == "__main__":
    for days in (10, 100):
        rows = days * len(TENANTS)
        with tempfile.TemporaryDirectory() as home:
            fill(home, days)
            calls(f"{rows}_rows_write", LEDGER, home)
            calls(f"{rows}_rows_capped", CAPPED, home)
            for options in REPORTS:
                report(rows, options, home)
