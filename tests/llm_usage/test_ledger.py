import csv
import io
import json
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner
from pydantic import BaseModel

from llmbay import Kernel, LLMError, SettingsError, Usage
from llmbay_cli import main
from llmbay_llm_usage import _backlog, totals
from llmbay_testing import ScriptedServer

PRICED = {"models": {"m": {"price": {"input": 1, "output": 2}}}}


class City(BaseModel):
    name: str


def scripted(model, **usage):
    settings = {"model": "scripted/m", "scripted": PRICED, "usage": {"enabled": True} | usage}
    return Kernel(settings, [model])


def test_a_mixed_run_adds_up_to_what_the_servers_counted(scripted_server, database_url):
    first = scripted_server
    with ScriptedServer() as second:
        routes = {"one": {"base_url": first.url} | PRICED, "two": {"base_url": second.url} | PRICED}
        settings = {
            "model": "one/m",
            "openai": {"routes": routes},
            "retry": {"max_retries": 1, "initial_delay": 0.001},
            "router": {"tasks": {"any": {"models": ["one/m", "two/m"]}}},
            "usage": {"enabled": True, "database_url": database_url},
        }
        with Kernel(settings) as kernel:
            first.fails(500).answers("retried", usage=Usage(100, 10))
            kernel.complete("Hi", tenant="retry")
            first.answers("no JSON", usage=Usage(200, 20))
            first.answers('{"name": "Lima"}', usage=Usage(300, 30))
            kernel.complete("Hi", output=City, tenant="repair")
            first.answers("Li", "ma", hold_after=1)
            with kernel.stream("Hi", tenant="left") as stream:
                next(stream.text())
            first.answers("uncounted", usage=None)
            kernel.complete("Hi", tenant="silent")
            first.fails(503).fails(503)
            second.answers("spare", usage=Usage(400, 40))
            kernel.complete("Hi", model="task/any", tenant="failover")
    with Kernel(settings) as kernel:
        [total] = totals(kernel)
        rows = {
            tuple(each.group.values()): each for each in totals(kernel, by=["tenant", "outcome"])
        }
        endpoints = {
            each.group["endpoint"]: each.attempts for each in totals(kernel, by="endpoint")
        }
    assert total.attempts == len(first.requests) + len(second.requests)
    assert sorted(endpoints.values()) == [len(second.requests), len(first.requests)]
    assert (total.input_tokens, total.output_tokens) == (1000, 100)
    assert total.cost == pytest.approx(1200e-6)
    estimated = {key for key, each in rows.items() if each.estimated_cost}
    assert estimated == {("left", "abandoned"), ("silent", "ok")}
    assert (total.estimated_attempts, total.unpriced_attempts) == (2, 0)
    assert rows["repair", "invalid_output"].input_tokens == 200


def test_any_span_of_time_counts_each_attempt_once(scripted_model, database_url, monkeypatch):
    start = datetime(2027, 1, 30, tzinfo=UTC)
    moments = [start + timedelta(hours=9 * step) for step in range(10)]
    with scripted(scripted_model, database_url=database_url) as kernel:
        for moment in moments:
            with monkeypatch.context() as patch:
                patch.setattr(time, "time", moment.timestamp)
                kernel.complete("Hi")
        for since, until in [(0, 8), (1, 2), (1, 9), (2, 4), (3, 3), (5, 1)]:
            found = totals(kernel, since=moments[since], until=moments[until])
            assert sum(each.attempts for each in found) == max(0, until - since)
        months = totals(kernel, by=["month"], since=start.date())
    assert {each.group["month"]: each.attempts for each in months} == {"2027-01": 6, "2027-02": 4}


def test_embeddings_unknown_prices_and_absurd_counts_are_kept(scripted_model, database_url):
    with scripted(scripted_model, database_url=database_url) as kernel:
        kernel.embed(["a"], model="scripted/other")
        scripted_model.answers("ok", usage=Usage(10**30, -5))
        kernel.complete("Hi")
        found = {each.group["model"]: each for each in totals(kernel, by=["model"])}
    assert found["scripted/other"].unpriced_attempts == 1
    assert found["scripted/m"].attempts == 1


def test_rows_wait_for_a_database_that_is_down_and_an_overflow_is_counted(
    scripted_model, llmbay_home, monkeypatch, caplog
):
    monkeypatch.setattr(_backlog, "MOST_QUEUED", 3)
    (obstacle := llmbay_home / "usage").touch()
    with scripted(scripted_model) as kernel:
        for _ in range(10):
            kernel.complete("Hi")
        assert totals(kernel) == []
        assert "cannot be written" in caplog.text
        obstacle.unlink()
        found = {each.group["outcome"]: each for each in totals(kernel, by=["outcome"])}
    assert found["ok"].attempts + found["lost"].attempts == 10
    assert found["lost"].unpriced_attempts == found["lost"].attempts


def test_a_close_says_what_it_could_not_write(scripted_model, llmbay_home, caplog):
    (llmbay_home / "usage").touch()
    with scripted(scripted_model) as kernel:
        kernel.complete("Hi")
    assert "The usage of 1 attempts could not be written" in caplog.text


def test_it_is_free_until_switched_on_and_an_exit_flushes_it(llmbay_home):
    program = """
import multiprocessing, sys
from llmbay import Kernel
from llmbay_testing import ScriptedModel
kernel = Kernel({"model": "scripted/m"}, [model := ScriptedModel()])
kernel.complete("off")
assert "sqlite3" not in sys.modules and "usage" not in kernel.status().chain["attempt"]
kernel.host.source("test", 1).publish({"usage": {"enabled": True}})
kernel.complete("my diary")
worker = multiprocessing.get_context("fork").Process(target=kernel.complete, args=["forked"])
worker.start()
worker.join()
model.answers("still", "open", hold_after=1)
next(pieces := kernel.stream("last").text())
"""
    done = subprocess.run(
        [sys.executable, "-Wignore::DeprecationWarning", "-c", program],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    with Kernel() as kernel:
        assert [each.attempts for each in totals(kernel)] == [3]
    assert b"diary" not in (llmbay_home / "usage" / "usage.sqlite").read_bytes()


def test_a_pool_that_kills_its_workers_loses_no_row():
    program = """
import multiprocessing, time
from llmbay import Kernel, LLMError
from llmbay_database import Database
from llmbay_testing import ScriptedModel

connect = Database.connect
Database.connect = lambda database: time.sleep(0.2) or connect(database)  # a slow disk
model = ScriptedModel().fails("invalid_request").answers("Li", "ma").answers("Li", "ma")
kernel = Kernel({"model": "scripted/m", "usage": {"enabled": True}}, [model])

def ask():
    try:
        kernel.complete("Hi")
    except LLMError:
        with kernel.stream("Hi") as stream:
            next(stream.text())
    kernel.complete("Hi")

with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply(ask)
"""
    subprocess.run([sys.executable, "-Wignore::DeprecationWarning", "-c", program], check=True)
    with Kernel() as kernel:
        assert [each.attempts for each in totals(kernel)] == [3]


def test_the_command_prints_a_safe_table_json_and_csv(scripted_model):
    def usage(*arguments):
        return CliRunner().invoke(main, ["usage", "--since", "yesterday", *arguments])

    assert "No usage" in usage().output
    with scripted(scripted_model) as kernel:
        kernel.complete("Hi", tenant="=1+1;@x")
        kernel.complete("Hi", model="scripted/\x1b[2J")
    table = usage("--by", "tenant,model").output
    assert "$0.000025" in table
    assert "unknown" in table
    assert "\x1b" not in table
    rows = json.loads(usage("--by", "tenant", "--json").output)
    assert [(row["tenant"], row["cost"]) for row in rows] == [(None, 0), ("=1+1;@x", 25e-6)]
    rows = list(csv.DictReader(io.StringIO(usage("--by", "tenant", "--csv").output)))
    assert (rows[1]["tenant"], rows[1]["cost"]) == ("'=1+1;'@x", "0.000025")
    assert "cannot be grouped by 'colour'" in usage("--by", "colour").output
    assert "write today" in usage("--until", "soon").output


def test_a_failed_call_has_a_free_row(scripted_model):
    scripted_model.fails("auth")
    with scripted(scripted_model) as kernel:
        with pytest.raises(LLMError):
            kernel.complete("Hi")
        [total] = totals(kernel, by=["outcome"])
    assert (total.group, total.cost, total.unpriced_attempts) == ({"outcome": "auth"}, 0, 0)


def test_a_close_flushes_under_gevent_too():
    program = """
from gevent import monkey
monkey.patch_all()
from llmbay import Kernel
from llmbay_testing import ScriptedModel
with Kernel({"model": "scripted/m", "usage": {"enabled": True}}, [ScriptedModel()]) as kernel:
    kernel.complete("Hi")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    with Kernel() as kernel:
        assert [each.attempts for each in totals(kernel)] == [1]


@pytest.mark.parametrize("section", ["usage", "conversation"])
def test_postgres_without_its_extra_is_refused_at_the_start(section, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(SettingsError, match=rf"{section}.database_url.*\.\[postgres\]"):
        Kernel({section: {"database_url": "postgresql://127.0.0.1/any"}}).status()
