"""JSON arrays, compressed files, encodings, and formats that a batch does not read."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import zipfile
from pathlib import Path

import pytest

from llmbay_batch import BatchError, complete_file

PROMPTS = ["Café, for 5 €?", "b ] ,"]
ROWS = [{"id": 10**30, "prompt": PROMPTS[0]}, PROMPTS[1]]
TABLE = f'prompt\n"{PROMPTS[0]}"\n"{PROMPTS[1]}"\n'
LINES = "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in ROWS)
ARRAY = json.dumps(ROWS, indent=2, ensure_ascii=False)


def run(kernel, name, content, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return complete_file(kernel, name, "out.jsonl", **options)


def zipped(name):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(name, TABLE)
    return content.getvalue()


def short(value):
    return value[:20] if isinstance(value, str) else ""


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("encoding", [None, "cp1252", "utf-16", "utf-16-be", "utf-8-sig"])
@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", TABLE), ("a.json", LINES), ("a.json", ARRAY), ("a.jsonl", f"\n {json.dumps(ROWS)}")],
    ids=short,
)
def test_each_format_is_read_in_any_encoding_and_gzipped(
    kernel, asked, name, text, encoding, packed
):
    content = text.replace("\n", "\r\n").encode(encoding or "utf-8-sig")
    if packed:
        name, content = f"{name}.GZ", gzip.compress(content[:9]) + gzip.compress(content[9:])
    run(kernel, name, content, encoding=encoding)
    assert asked() == PROMPTS


def test_the_same_rows_in_another_format_are_not_asked_for_again(kernel, records):
    run(kernel, "a.json", ARRAY)
    assert records("out.jsonl")[0]["id"] == 10**30
    assert run(kernel, "a.jsonl.gz", gzip.compress(LINES.encode())).skipped == 2


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.json", '\n[\n"a",\n{\n"id": 1},\n7]', "line 4: it has no prompt.*\n.*line 6: this is"),
        ("a.json", '[\n"a"\n"b"]', "line 3: the JSON breaks at column 1"),
        ("a.json", '["a"]\n["b"]', "line 2: .*More follows"),
        ("a.json", '{\n "rows": ["a"]\n}', "line 1: this object is spread over several lines"),
        ("a.json", "[]", "has no rows"),
        ("a.json", ARRAY.encode("cp1252"), "line 4 is not UTF-8.*--encoding"),
        ("a.csv", TABLE.encode("utf-16"), "--encoding utf-16"),
        ("a.csv", TABLE.encode("utf-32"), "--encoding utf-32"),
        ("a.csv", "prompt\na".encode("utf-16-le"), "is not UTF-8.*--encoding"),
        ("a.csv.gz", gzip.compress(TABLE.encode())[:-3], "damaged gzip"),
        ("a.csv", b"PAR1\x15\x04\xff", "is a Parquet file"),
        ("a.gz", gzip.compress(b"ARROW1\0\0"), "is an Arrow"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1", "such as .xls"),
        ("a.xls", "<html><table>", "is an HTML page"),
        ("a.bz2", bz2.compress(b"a"), "is a bzip2"),
        ("a.xz", lzma.compress(b"a"), "is an xz"),
        ("a.pkl", pickle.dumps(ROWS), "is a Python pickle"),
        ("a.zip", zipped("a.csv"), "is a ZIP archive"),
        ("a.ods", zipped("content.xml"), "is an OpenDocument"),
        ("a.yaml", "- prompt: a\n", "is YAML"),
        ("a.xlsx", TABLE, r"name it \*.csv"),
    ],
    ids=short,
)
def test_a_file_that_cannot_be_read_is_explained(kernel, asked, name, content, complaint):
    with pytest.raises(BatchError, match=complaint):
        run(kernel, name, content)
    assert asked() == []


def test_an_array_cut_anywhere_sends_nothing(kernel, asked):
    for size in range(len(ARRAY)):
        with pytest.raises(BatchError):
            run(kernel, "a.json", ARRAY[:size])
    assert asked() == []


@pytest.mark.parametrize(
    ("encoding", "content", "complaint"),
    [
        ("ansii", b"prompt\na", "no text encoding 'ansii'"),
        ("zlib", b"prompt\na", "no text encoding 'zlib'"),
        ("cp1252", TABLE.encode("utf-8-sig"), "is UTF-8 text, and not cp1252"),
        ("utf-16", TABLE.encode("utf-16")[:-1], "is not utf-16 text"),
    ],
    ids=short,
)
def test_a_wrong_encoding_is_explained(kernel, encoding, content, complaint):
    with pytest.raises(BatchError, match=complaint):
        run(kernel, "a.csv", content, encoding=encoding)


def test_a_gzip_bomb_is_refused_before_any_row_is_read(kernel):
    bomb = gzip.compress(b'"a"\n' * 2**18) * 1000
    with pytest.raises(BatchError, match="over 32 MiB and over 200 times its size"):
        run(kernel, "a.jsonl.gz", bomb)
