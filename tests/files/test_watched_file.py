"""`WatchedFile`, as a plugin uses it."""

import asyncio
import queue
from concurrent.futures import ThreadPoolExecutor

import pytest

from llmbay_files import FileError, Reading, WatchedFile, watching


def parse(text):
    if "[" in text:
        raise FileError("malformed")
    return text.strip() or None


@pytest.fixture
def path(tmp_path):
    (tmp_path / "key").write_text("one\n")
    return tmp_path / "key"


blanks = pytest.mark.parametrize("blank", [lambda p: p.unlink(), lambda p: p.write_text("")])


@blanks
def test_a_watched_file_that_stays_blank_is_cleared_and_can_come_back(path, blank):
    readings = queue.Queue()
    with watching(WatchedFile(path, parse, readings.put, cleared_after=0.5)):
        assert readings.get(timeout=10) == Reading("one", None)
        path.write_text("[")
        assert readings.get(timeout=10) == Reading("one", "malformed")
        blank(path)
        value, fault = readings.get(timeout=10)
        assert (value, "unless it is restored" in fault) == ("one", True)
        assert readings.get(timeout=10) == Reading(None, None)
        path.write_text("one\n")
        assert readings.get(timeout=10) == Reading("one", None)


@blanks
@pytest.mark.parametrize("consulted_meanwhile", [True, False])
async def test_a_file_that_is_only_consulted_is_cleared_too(path, blank, consulted_meanwhile):
    file = WatchedFile(path, parse, cleared_after=0.3)
    file.read_now()
    blank(path)
    if consulted_meanwhile:
        file.read_now()
        assert (file.reading.value, file.is_current()) == ("one", True)
    await asyncio.sleep(0.32)
    assert not file.is_current()
    await file.catch_up()
    assert (file.reading, file.is_current()) == (Reading(None, None), True)


def test_while_changed_runs_the_file_is_current_on_that_thread_only(path):
    answers = []

    def changed(reading):
        answers.append((file.is_current(), other.submit(file.is_current).result()))
        if reading.value == "two":
            path.write_text("three\n")
            answers.append(file.is_current())

    file = WatchedFile(path, parse, changed)
    with ThreadPoolExecutor(1) as other:
        file.read_now()
        assert other.submit(file.is_current).result()
        path.write_text("two\n")
        file.read_now()
    assert answers == [(True, False), (True, False), False]


async def test_catch_up_waits_for_a_callback_on_the_watchers_thread(path):
    begun, may_end = queue.Queue(), queue.Queue()
    file = WatchedFile(path, parse, lambda reading: (begun.put(1), may_end.get(timeout=10)))
    with watching(file):
        begun.get(timeout=10)
        with watching(WatchedFile(path.with_name("further"), parse)):  # which does not wait
            waiting = asyncio.ensure_future(file.catch_up())
            done, _ = await asyncio.wait([waiting], timeout=0.1)
        may_end.put(1)
        await waiting
    assert (done, file.reading.value) == (set(), "one")


def test_a_save_whose_report_was_interrupted_is_reported_again(tmp_path):
    reported = []

    def changed(reading):
        reported.append(reading.value)
        if len(reported) == 1:
            raise KeyboardInterrupt

    (path := tmp_path / "file").write_text("saved\n")
    file = WatchedFile(path, str.strip, changed)
    with pytest.raises(KeyboardInterrupt):
        file.read_now()
    assert not file.is_current()
    file.read_now()
    assert (reported, file.is_current()) == (["saved", "saved"], True)
