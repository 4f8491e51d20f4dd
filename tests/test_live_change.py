"""The main job, through real files, the watcher and real sockets."""

import queue
from concurrent.futures import ThreadPoolExecutor

import pytest

from llmbay import Kernel, LLMError
from llmbay_testing import ScriptedServer


class Operator:
    """Saves files as an editor would, and hears what the kernel makes of them."""

    def __init__(self, home):
        self.home, self.records = home, queue.SimpleQueue()

    def llmbay_record(self, record):
        self.records.put(record)

    def save(self, name, text):
        draft = self.home / "draft"
        draft.write_text(text)
        draft.chmod(0o600)
        draft.replace(self.home / name)

    def point_at(self, server, more=""):
        route = f"deepseek:\n  base_url: {server.url}\n{more}"
        self.save("settings.yaml", f"model: deepseek/m\n{route}")

    def wait_for(self, kind):
        while (record := self.records.get(timeout=10)).kind != kind:
            pass
        return record


@pytest.fixture
def old(scripted_server):
    return scripted_server


@pytest.fixture
def new():
    with ScriptedServer() as server:
        yield server.answers("Quito")


@pytest.fixture
def operator(llmbay_home, old):
    operator = Operator(llmbay_home)
    operator.point_at(old)
    operator.save("credentials.yaml", "DEEPSEEK_API_KEY: old-key\n")
    return operator


@pytest.fixture
def kernel(operator):
    with Kernel(plugins=[operator]) as kernel:
        operator.wait_for("reload")
        yield kernel


@pytest.fixture
def waiting_retry(kernel, operator, old):
    old.fails(429, headers={"retry-after": "60"})
    with ThreadPoolExecutor() as pool:
        call = pool.submit(kernel.complete, "And Ecuador?")
        operator.wait_for("retry")
        yield call


def test_a_stream_finishes_where_it_began_and_the_next_request_moves(kernel, operator, old, new):
    old.answers("Li", "ma", hold_after=1)
    with kernel.stream("Capital of Peru?") as stream:
        pieces = stream.text()
        assert next(pieces) == "Li"
        operator.point_at(new)
        operator.wait_for("reload")
        assert kernel.complete("And Ecuador?").text == "Quito"
        old.release()
        assert list(pieces) == ["ma"]
    assert (stream.reply.text, len(old.requests)) == ("Lima", 1)


def test_a_waiting_retry_moves_to_the_new_endpoint(waiting_retry, operator, new):
    operator.point_at(new)
    reply = waiting_retry.result(10)
    assert (reply.text, [attempt.status for attempt in reply.failed_attempts]) == ("Quito", [429])


def test_a_waiting_retry_takes_the_new_key_and_ignores_other_edits(waiting_retry, operator, old):
    old.answers("Quito")
    operator.point_at(old, "  seed: 1\n")
    operator.wait_for("reload")
    with pytest.raises(TimeoutError):
        waiting_retry.result(0.1)
    operator.save("credentials.yaml", "DEEPSEEK_API_KEY: new-key\n")
    assert waiting_retry.result(10).text == "Quito"
    assert [request.key for request in old.requests] == ["old-key", "new-key"]


@pytest.mark.parametrize("slip", ["  max_tokens: many\n", "  [\n"])
def test_a_bad_edit_changes_nothing_and_says_where_it_is(kernel, operator, old, new, slip):
    before = kernel.status().generation
    operator.point_at(new, slip)
    assert "settings.yaml:" in operator.wait_for("refused").message
    kernel.complete("Hi")
    assert (kernel.status().generation, len(old.requests), new.requests) == (before, 1, [])


def test_a_changed_retry_policy_applies_to_the_next_failure(kernel, operator, old):
    old.fails(500)
    operator.point_at(old, "  retry: {max_retries: 0}\n")
    operator.wait_for("reload")
    with pytest.raises(LLMError):
        kernel.complete("Hi")
    assert len(old.requests) == 1
