import csv
import os
from pathlib import Path

import pytest

from llmbay import Kernel
from llmbay_batch import BatchError, complete_file
from llmbay_testing import ScriptedModel


@pytest.fixture(params=["out.jsonl", "out.csv"])
def out(request):
    return request.param


def test_a_rerun_asks_only_for_failed_rows(kernel, failing, asked, write_prompts, records, out):
    source = write_prompts("a", "b", "c")
    failing.add("b")
    summary = complete_file(kernel, source, out)
    assert (summary.answered, summary.failed, summary.cost) == (2, 1, pytest.approx(0.05))
    assert summary.first_failure == "line 2: Not this one."
    before = records(out)
    assert [record["error_code"] or None for record in before] == [None, "server", None]

    failing.clear()
    asked()
    assert complete_file(kernel, source, out).skipped == 2
    assert asked() == ["b"]
    after = records(out)
    assert [record["text"] for record in after] == ["A", "B", "C"]
    assert after[::2] == before[::2]


def test_a_crash_at_any_byte_loses_only_the_torn_record(kernel, asked, write_prompts, out):
    source = write_prompts("a", 'é,"\nü')
    complete_file(kernel, source, out)
    whole = Path(out).read_bytes()
    second = whole.index(b'{"row":2' if out.endswith(".jsonl") else b'\n"2"')
    step = 1 if out.endswith(".csv") else 7  # in JSON, one place is much like the next
    for size in range(len(whole) - 1, second, -step):
        Path(out).write_bytes(whole[:size] + b"\0" * (size % 2))
        asked()
        complete_file(kernel, source, out)
        assert "a" not in asked()
        assert Path(out).read_bytes() == whole


def test_rows_may_be_added_and_moved(kernel, asked, write_prompts, records, out):
    complete_file(kernel, write_prompts("a", "b", "a"), out)
    asked()
    complete_file(kernel, write_prompts({"prompt": "new", "id": 9}, "b", "a", "a", "a"), out)
    assert asked() == ["new", "a"]
    found = [(int(record["row"]), record["text"]) for record in records(out)]
    assert found == list(enumerate(["NEW", "B", "A", "A", "A"], 1))


@pytest.mark.parametrize("rows", [("a", "changed"), ("a",), ("a", {"prompt": "b", "id": 1})])
def test_a_change_under_a_finished_row_is_refused(kernel, asked, write_prompts, out, rows):
    complete_file(kernel, write_prompts("a", "b"), out)
    asked()
    before = Path(out).read_bytes()
    with pytest.raises(BatchError, match=r"answers row 2 .* has changed or is gone"):
        complete_file(kernel, write_prompts(*rows), out)
    assert (asked(), Path(out).read_bytes()) == ([], before)


@pytest.mark.parametrize("change", [{"model": "scripted/b"}, {"system": "Rhyme"}, {"seed": 1}])
def test_other_options_are_mixed_in_only_on_request(kernel, asked, write_prompts, change):
    complete_file(kernel, write_prompts("a"), "out.jsonl")
    source = write_prompts("a", "b")
    with pytest.raises(BatchError, match="--mix"):
        complete_file(kernel, source, "out.jsonl", **change)
    complete_file(kernel, source, "out.jsonl", mix=True, **change)
    assert asked() == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("out.jsonl", "my notes"),
        ("out.jsonl", '{"prompt": "a"}'),
        ("out.jsonl", '{"row":1,\n{"row":2,'),
        ("out.csv", "my,notes"),
        ("out.csv", "name,fingerprint\nhost,\n"),
        ("out.csv", f'row,error_code,fingerprint\n"1,,v1-{0:020}-{0:08}\n2,,v1-'),
    ],
)
def test_a_file_that_a_batch_did_not_write_is_left_alone(kernel, write_prompts, name, content):
    Path(name).write_text(content)
    with pytest.raises(BatchError, match="left alone"):
        complete_file(kernel, write_prompts("a"), name)
    assert Path(name).read_text() == content


def test_a_newer_format_is_refused(kernel, write_prompts):
    Path("out.jsonl").write_text('{"row":1,"fingerprint":"v2-anything"}\n')
    with pytest.raises(BatchError, match="newer llmbay"):
        complete_file(kernel, write_prompts("a"), "out.jsonl")


def test_a_second_writer_is_refused_also_through_a_link(kernel, write_prompts):
    source = write_prompts("a")
    Path("link.jsonl").symlink_to("out.jsonl")

    def intrude(summary):
        with pytest.raises(BatchError, match="Another batch is writing"):
            complete_file(kernel, source, "link.jsonl")

    assert complete_file(kernel, source, "out.jsonl", progress=intrude).answered == 1
    assert complete_file(kernel, source, "link.jsonl").skipped == 1


def test_a_rerun_keeps_added_columns_and_permissions(kernel, write_prompts, records):
    complete_file(kernel, write_prompts("a"), "out.csv")
    edited = records("out.csv")[0] | {"verdict": "good"}
    with open("out.csv", "w", newline="") as file:
        csv.writer(file).writerows([edited.keys(), edited.values()])
    os.chmod("out.csv", 0o600)
    complete_file(kernel, write_prompts("a", "b"), "out.csv")
    assert [(r["text"], r["verdict"]) for r in records("out.csv")] == [("A", "good"), ("B", "")]
    assert os.stat("out.csv").st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
def test_text_stays_text_in_a_spreadsheet(kernel, write_prompts, records, name):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " \n=1"]
    source = write_prompts(*({"prompt": text, "=name": text} for text in [*texts, "-5"]))
    for _ in range(2):
        complete_file(kernel, source, name)
        for column in ("text", "'=name"):
            assert [r[column] for r in records(name)] == [*(f"'{t}" for t in texts), "-5"]


def test_a_cut_answer_is_kept_and_counted(write_prompts, records, out):
    model = ScriptedModel().answers("Li", finish="length")
    with Kernel({"model": "scripted/m"}, [model], discover=False) as kernel:
        counts = [complete_file(kernel, write_prompts("a"), out).unfinished for _ in range(2)]
    assert (counts, len(model.requests), records(out)[0]["finish_reason"]) == ([1, 1], 1, "length")


def test_a_refused_key_stops_the_batch_early(write_prompts, records):
    model = ScriptedModel().fails("auth", "Wrong key.")
    with (
        Kernel({"model": "scripted/m"}, [model], discover=False) as kernel,
        pytest.raises(BatchError, match=r"50 failures in a row.*Wrong key"),
    ):
        complete_file(kernel, write_prompts(*map(str, range(500))), "out.jsonl")
    assert 50 <= len(model.requests) == len(records("out.jsonl")) < 70


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("./in.jsonl", "both the input"), ("out.xlsx", "must end in"), ("no/out.csv", "no folder")],
)
def test_an_unusable_output_is_refused_before_paying(kernel, asked, write_prompts, name, complaint):
    with pytest.raises(BatchError, match=complaint):
        complete_file(kernel, write_prompts("a"), name)
    assert asked() == []


def test_a_batch_resumes_after_an_options_column_gets_its_exact_name(kernel, asked, records):
    Path("in.csv").write_text("prompt,Max tokens\na,5\n")
    complete_file(kernel, "in.csv", "out.csv", template="{prompt}")
    Path("in.csv").write_text("prompt,max_tokens\na,5\nb,6\n")
    complete_file(kernel, "in.csv", "out.csv", mix=True)
    assert asked() == ["a", "b"]
    assert [record["text"] for record in records("out.csv")] == ["A", "B"]
