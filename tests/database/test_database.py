import asyncio
import os
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from llmbay_database import Conflict, Database, DatabaseError, Pool, Schema, Worker

FIRST = Schema("notes", [["CREATE TABLE notes (id INTEGER PRIMARY KEY)"]])
SECOND = Schema("notes", [*FIRST.versions, ["ALTER TABLE notes ADD COLUMN text TEXT"]])
INSERT, ALL = "INSERT INTO notes (id) VALUES (?)", "SELECT * FROM notes ORDER BY id"


@pytest.fixture
def url(database_url, tmp_path):
    return database_url or f"sqlite:///{tmp_path}/data/notes.sqlite"


def test_a_write_is_whole_or_nothing(url):
    with Database(url, FIRST).connect() as connection:
        connection.write(INSERT, [[1], [2]])
        with pytest.raises(Conflict):
            connection.write(INSERT, [[3], [2]])
        connection.write(INSERT, [[4]])
        assert connection.query(ALL) == [(1,), (2,), (4,)]


def test_tables_are_upgraded_once_and_a_newer_version_is_refused(url):
    def add(schema, number):
        with Database(url, schema).connect() as connection:
            connection.write(INSERT, [[number]])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, [FIRST] * 4, range(4)))
        list(pool.map(add, [SECOND] * 4, range(4, 8)))
    with Database(url, SECOND).connect() as connection:
        assert connection.query(ALL) == [(number, None) for number in range(8)]
    with pytest.raises(DatabaseError, match=r"format 2.*Upgrade"):
        add(FIRST, 9)


@pytest.mark.skipif(os.name == "nt", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_lock_lasts_as_long_as_its_connection_whatever_a_child_does(url):
    database = Database(url, FIRST)
    with database.connect() as other:
        with database.connect() as holder:
            assert holder.try_lock("job")
            if not (child := os.fork()):
                try:
                    with pytest.raises(DatabaseError, match="fork"):
                        holder.write(INSERT, [[0]])
                    holder.close()
                    with database.connect() as own:
                        own.write(INSERT, [[1]])
                finally:
                    os._exit(0)
            os.waitpid(child, 0)
            holder.write(INSERT, [[2]])
            assert not other.try_lock("job")
        assert other.try_lock("job")
        assert other.query(ALL) == [(1,), (2,)]


def test_a_file_holds_when_its_own_process_reads_the_folder(tmp_path):
    path = tmp_path / "data" / "notes.sqlite"

    def count_elsewhere():
        program = (
            "import sqlite3, sys; file = sqlite3.connect(sys.argv[1]); "
            "print(*file.execute('SELECT count(*) FROM notes').fetchone()); file.close()"
        )
        return int(subprocess.check_output([sys.executable, "-IS", "-c", program, path]))

    with Database(path, FIRST).connect() as connection:
        for number in (1, 2, 3):
            connection.write(INSERT, [[number]])
            for file in path.parent.iterdir():
                file.read_bytes()
            assert count_elsewhere() == number
    assert [file.name for file in path.parent.iterdir()] == [path.name]


@pytest.mark.postgres
@pytest.mark.parametrize(
    "spelling",
    [
        "postgresql://tester:hush@{place}",
        "postgresql://tester:hush%zz@{place}",
        "postgresql://tester:hush%ff@{place}",
        "postgresql://tester:a@hush@{place}",
        "postgresql://tester:hush/a@{place}",
        "postgresql://tester:hush?a@{place}",
        "postgresql://tester@{place}?password=hush",
        "postgresql://tester@{place}?password=a&hush",
        "tester:hush@{place}",
    ],
)
def test_no_error_shows_a_password(postgres, spelling):
    shown = ""
    try:
        database = Database(spelling.format(place=f"127.0.0.1:{postgres.port}/postgres"), FIRST)
        shown = str(database)
        database.connect()
    except (DatabaseError, ValueError) as error:
        shown += "".join(traceback.format_exception(error)) + repr(error.__context__)
    assert "URL" in shown
    assert "hush" not in shown


async def test_a_worker_keeps_the_order_and_does_what_nobody_waits_for():
    worker, go_on, done = Worker(), threading.Event(), []
    worker.run(go_on.wait)
    worker.run(lambda: done.append(1)).cancel()
    failing = worker.run(lambda: 1 / 0)
    last = worker.run(lambda: [*done, 2])
    worker.stop()
    await asyncio.sleep(0)
    go_on.set()
    assert await last == [1, 2]
    assert type(failing.exception()) is ZeroDivisionError


@pytest.mark.postgres
@pytest.mark.skipif(os.name == "nt", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_those_who_share_a_session_keep_their_locks_apart(postgres_url):
    with closing(Pool(postgres_url, FIRST)) as pool, ExitStack() as stack:
        users = [stack.enter_context(pool.connect()) for _ in range(20)]
        sessions = {user.query("SELECT pg_backend_pid()")[0] for user in users}
        assert len(sessions) == 8
        assert all(user.try_lock(f"job {number}") for number, user in enumerate(users))
        assert [user.try_lock("job 0") for user in users] == [True] + [False] * 19

        if not (child := os.fork()):
            try:
                with pool.connect() as own:
                    own.write(INSERT, [[int(own.try_lock("job 0"))]])
                stack.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        users[0].close()
        with Database(postgres_url, FIRST).connect() as other:
            assert [other.try_lock(f"job {n}") for n in range(20)] == [True] + [False] * 19
            assert other.query(ALL) == [(0,)]
